from numpy.typing import NDArray

class Confusions:
    def __init__(
        self,
        votes: NDArray,
        labels: NDArray,
        weights: NDArray,
        n_classes: int,
        class_rows: float,
        model_rows: float,
    ) -> None: ...
    def log_chances(self) -> NDArray: ...
    def left_out(self, units: NDArray, rows: NDArray) -> NDArray: ...
