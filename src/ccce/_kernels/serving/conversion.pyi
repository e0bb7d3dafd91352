from typing import Any

from numpy.typing import NDArray

KINDS: dict[str, int]
n_segments: int

class Converter:
    def __init__(
        self, models: list[tuple[str, bool, int, dict[str, Any] | None]], n_classes: int, multilabel: bool
    ) -> None: ...
    @property
    def handle(self) -> int: ...
    def convert(self, profiles: NDArray) -> None: ...
