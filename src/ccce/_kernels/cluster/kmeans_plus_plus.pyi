import numpy as np
from numpy.typing import NDArray

from ccce._kernels.common.thread_team import TeamKernel

class GreedySeeding(TeamKernel):
    count: int
    def __init__(
        self,
        X: NDArray[np.floating],
        weights: NDArray[np.float64] | None,
        chosen: NDArray[np.intp],
        count: int,
        n_trials: int,
        block_rows: int,
        spare_bytes: int,
        seed: int,
    ) -> None: ...
    def run(self) -> None: ...
