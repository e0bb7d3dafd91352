import numpy as np
from numpy.typing import NDArray

from ccce._kernels.common.thread_team import TeamKernel

strip_size: int

def fill_similarities(labels: NDArray, strips: NDArray, weights: NDArray, out: NDArray) -> None: ...
def components(pairs: NDArray[np.int32], count: int) -> NDArray[np.int32]: ...

class Linkage(TeamKernel):
    def __init__(
        self,
        labels: NDArray[np.int32],
        label_weights: NDArray[np.float64],
        masses: NDArray[np.float64],
        n_shards: int = 1,
    ) -> None: ...
    def average_merges(
        self, matrix: NDArray[np.float64] | None = None
    ) -> tuple[NDArray[np.int32], NDArray[np.float64]]: ...
    def single_merges(self) -> tuple[NDArray[np.int32], NDArray[np.float64]]: ...
