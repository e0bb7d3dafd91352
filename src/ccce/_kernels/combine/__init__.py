"""Kernels that fit combiners."""

from typing import TYPE_CHECKING

if not TYPE_CHECKING:  # type checkers read each kernel's stub instead
    from ccce._kernels import kernel_attribute as __getattr__  # noqa: F401
