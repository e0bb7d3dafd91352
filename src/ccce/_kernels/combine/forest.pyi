from numpy.typing import NDArray

def grow(
    points: NDArray,
    labels: NDArray,
    weights: NDArray,
    units: NDArray,
    rows: NDArray,
    n_growing: int,
    max_depth: int,
    min_rows: int,
    share_tried: float,
    seed: int,
    nodes: NDArray,
    leaf_shares: NDArray,
    votes: NDArray,
) -> int: ...
