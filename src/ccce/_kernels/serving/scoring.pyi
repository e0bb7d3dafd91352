from typing import Any

from numpy.typing import NDArray

from ccce._kernels.serving.conversion import Converter
from ccce._kernels.serving.deciding import Decider

ROUTINES: dict[str, tuple[int, int, int, int, list[str]]]
OUTPUTS: dict[str, int]
lanes: int

class Engine:
    layouts: list[dict[str, Any]]
    converter: Converter
    decider: Decider
    def __init__(
        self,
        layouts: list[dict[str, Any]],
        converter: Converter,
        decider: Decider,
        names: tuple[str, ...] | None,
        labels: list[Any],
        arrays: str,
        row_cost: int,
        rounding: float,
    ) -> None: ...
    @property
    def handle(self) -> int: ...
    def score_one(self, profile: object) -> NDArray | None: ...
    def decide_one(self, profile: object) -> Any: ...
    def score(self, profiles: NDArray, raw: bool, output: str, out: NDArray) -> int: ...
    def evidence(self, rule_index: int, profiles: NDArray) -> NDArray: ...
