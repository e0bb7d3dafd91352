from typing import Any

import numpy as np
from numpy.typing import NDArray

lanes: int

class Decider:
    def __init__(self, layout: dict[str, Any], n_classes: int) -> None: ...
    @property
    def handle(self) -> int: ...
    def decide(self, probabilities: NDArray) -> tuple[NDArray[np.int32], NDArray[np.bool_]]: ...
