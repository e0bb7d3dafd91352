import numpy as np
from numpy.typing import NDArray

class GreedySeeding:
    count: int
    n_blocks: int
    shift: int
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
    def assist(self, shift: int, seat: float) -> None: ...
    def dismiss(self) -> None: ...
    def run(self) -> None: ...
