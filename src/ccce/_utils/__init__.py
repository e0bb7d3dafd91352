"""Helpers that know nothing of profiles or clusters."""
