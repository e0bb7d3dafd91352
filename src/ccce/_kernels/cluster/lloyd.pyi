import numpy as np
from numpy.typing import NDArray

class Lloyd:
    labels: NDArray[np.int32]
    n_blocks: int
    movement: float
    n_empty: int
    failed: bool
    shift: int
    def __init__(
        self,
        X: NDArray[np.floating],
        weights: NDArray[np.float64] | None,
        centres: NDArray[np.floating],
        block_rows: int,
        members: NDArray[np.int32] | None = None,
        most_groups: int = 1,
        sparse_share: float = 0,
    ) -> None: ...
    def assist(self, shift: int, seat: float) -> None: ...
    def dismiss(self) -> None: ...
    def assign(self) -> int: ...
    def refill(self, rows: NDArray[np.intp]) -> None: ...
    def iterate(self, most: int, tolerance: float) -> int: ...
