import numpy as np
from numpy.typing import NDArray

from ccce._kernels.common.thread_team import TeamKernel

class Lloyd(TeamKernel):
    labels: NDArray[np.int32]
    movement: float
    n_empty: int
    failed: bool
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
    def assign(self) -> int: ...
    def refill(self, rows: NDArray[np.intp]) -> None: ...
    def iterate(self, most: int, tolerance: float) -> int: ...
