"""Replaces a file so that a crash leaves either the old one or the new one, whole."""

import os
import stat
from contextlib import suppress
from typing import Any


def replace_atomically(path: str | os.PathLike[str], parts: list[Any]) -> None:
    """Follows a symbolic link, and keeps the old file's mode and, where allowed, its owner and group."""
    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".ccce-{os.urandom(8).hex()}.tmp")
    old = os.stat(path) if os.path.exists(path) else None
    if old is not None and not stat.S_ISREG(old.st_mode):
        refusal = IsADirectoryError if stat.S_ISDIR(old.st_mode) else OSError
        raise refusal(f"Cannot save to {os.fspath(path)!r}: it is not a regular file. Choose a file's path.")
    try:
        # Until it has the old file's owners, nobody else may open it.
        mode = 0o666 if old is None else 0o600
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old is not None:
                _copy_access(old, temporary)
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        if error.filename == temporary:
            raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        with suppress(OSError):
            os.remove(temporary)
    _sync_folder(os.path.dirname(target))


def _copy_access(old: os.stat_result, path: str) -> None:
    if hasattr(os, "chown"):
        for owners in (-1, old.st_gid), (old.st_uid, -1):  # a user may set a group but not give a file away
            with suppress(OSError):
                os.chown(path, *owners)
    os.chmod(path, stat.S_IMODE(old.st_mode))


def _sync_folder(folder: str) -> None:
    """Makes the renaming last. Windows, and some file systems, cannot sync a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
