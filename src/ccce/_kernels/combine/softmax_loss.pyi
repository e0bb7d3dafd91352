from numpy.typing import NDArray

def tile_rows(example: NDArray) -> int: ...
def loss_and_gradient(
    terms: NDArray,
    features: NDArray,
    labels: NDArray,
    weights: NDArray,
    parameters: NDArray,
    work: NDArray,
    gradient: NDArray,
) -> float: ...
