"""The groups of rows that users name, as numbers."""

from __future__ import annotations

from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import numpy as np

from ccce._inputs.containers import is_absent, to_array
from ccce._utils.chunks import is_dask

if TYPE_CHECKING:
    from numpy.typing import NDArray


def group_keys(groups: Any) -> NDArray[np.int64]:
    """A number for each row's group that depends on its name alone, so that Dask's chunks agree."""
    names = to_array(groups.compute() if is_dask(groups) else groups, "groups")
    if names.ndim == 0 or names.shape[1:] not in ((), (1,)):
        raise ValueError(f"groups must hold one value a row, but has shape {names.shape}.")
    names = names.ravel()
    if names.dtype.kind in "biu":
        return names.astype(np.int64)
    listed = names.tolist()
    key_of = {name: _key(name) for name in set(listed)}
    return np.fromiter(map(key_of.__getitem__, listed), np.int64, len(listed))


def _key(name: Any) -> int:
    if is_absent(name):
        raise ValueError("groups contains missing (NaN, None) values. Give each such row a group of its own.")
    text = str(int(name) if isinstance(name, float) and name.is_integer() else name)
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), signed=True)
