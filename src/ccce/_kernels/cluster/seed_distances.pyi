import numpy as np
from numpy.typing import NDArray

class SeedDistances:
    closest: NDArray[np.float64]
    count: int
    absorbed: int
    n_blocks: int
    total: float
    def __init__(
        self,
        X: NDArray[np.floating],
        weights: NDArray[np.float64] | None,
        chosen: NDArray[np.intp],
        count: int,
        block_rows: int,
        seed: int,
    ) -> None: ...
    def begin_absorbing(self) -> None: ...
    def absorb(self, block: int) -> None: ...
    def finish(self) -> None: ...
    def draw_ahead(self, budget: float, most: int) -> None: ...
