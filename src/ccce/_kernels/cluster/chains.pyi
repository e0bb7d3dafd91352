import numpy as np
from numpy.typing import NDArray

class Proposal:
    value_total: float
    def __init__(
        self,
        X: NDArray[np.floating],
        weights: NDArray[np.float64] | None,
        values: NDArray[np.float64] | None = None,
        share: float = 0,
    ) -> None: ...
    def draw(self, uniforms: NDArray[np.float64]) -> tuple[NDArray[np.intp], NDArray[np.float64]]: ...
    def ceiling(self, closest: NDArray[np.float64]) -> float: ...
    def run_chains(
        self, chosen: NDArray[np.intp], count: int, chain_length: int, ceiling: float, budget: int, seed: int
    ) -> tuple[int, bool]: ...
