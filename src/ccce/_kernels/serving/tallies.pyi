from numpy.typing import NDArray

def tally(
    profiles: NDArray,
    scales: NDArray,
    weights: NDArray | None,
    edges: NDArray,
    rounding: float,
    counts: NDArray,
) -> bool: ...
def compare(old: NDArray, new: NDArray) -> NDArray: ...
