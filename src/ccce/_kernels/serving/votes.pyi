from typing import Any

from numpy.typing import NDArray

block_size: int
first_leaf: int

class Voter:
    def __init__(self, layout: dict[str, Any]) -> None: ...
    @property
    def handle(self) -> int: ...
    def vote(self, profiles: NDArray, votes: NDArray, distances: NDArray) -> None: ...
    def vote_left_out(
        self, points: NDArray, own_templates: NDArray, own_weights: NDArray, votes: NDArray, nearest: NDArray
    ) -> None: ...
