from typing import Any

from numpy.typing import NDArray

block_size: int
first_leaf: int

class Voter:
    def __init__(self, layout: dict[str, Any]) -> None: ...
    @property
    def handle(self) -> int: ...
    def vote_left_out(
        self,
        points: NDArray,
        absent: NDArray,
        units: NDArray,
        own_templates: NDArray,
        own_weights: NDArray,
        rows: NDArray,
        votes: NDArray,
        nearest: NDArray,
        least: NDArray,
    ) -> None: ...
