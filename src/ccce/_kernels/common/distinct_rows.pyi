import numpy as np
from numpy.typing import NDArray

def distinct_rows(
    table: NDArray[np.int32], rows: NDArray[np.intp] | None = None
) -> tuple[NDArray[np.intp], NDArray[np.intp]]: ...
