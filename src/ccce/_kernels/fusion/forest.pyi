from numpy.typing import NDArray

def grow(
    points: NDArray,
    labels: NDArray,
    weights: NDArray,
    rows: NDArray,
    max_depth: int,
    min_rows: int,
    share_tried: float,
    seed: int,
    nodes: NDArray,
    spans: NDArray,
) -> int: ...
def find_leaves(points: NDArray, nodes: NDArray, roots: NDArray, depth: int, leaves: NDArray) -> None: ...
