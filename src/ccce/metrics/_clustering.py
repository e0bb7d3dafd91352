"""How far a clustering is from the truth."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from sklearn.metrics.cluster import contingency_matrix
from sklearn.utils import check_array, check_consistent_length, column_or_1d

from ccce.cluster._assign import nearest_labels


def misclassified(labels_true: ArrayLike, labels_pred: ArrayLike) -> int:
    """The rows outside the best one-to-one matching of clusters to classes.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_samples,)
        Labels of any kind. Their numbers may differ: every row of an unmatched cluster counts.

    Returns
    -------
    int
        From 0, for equal partitions, to below ``n_samples``.

    Examples
    --------
    >>> from ccce.metrics import misclassified
    >>> misclassified(["a", "a", "b", "b"], [1, 1, 1, 0])
    1
    """
    both = [column_or_1d(labels) for labels in (labels_true, labels_pred)]
    check_consistent_length(*both)
    if any((labels != labels).any() for labels in both):
        raise ValueError("The labels contain NaN.")
    if not len(both[0]):
        return 0
    overlaps = sparse.csr_array(contingency_matrix(*both, sparse=True), dtype=np.float64)
    n_classes = overlaps.shape[0]
    # A spare column per class lets it go unmatched. Every class gains 1, since zero would mean no edge.
    overlaps.data += 1
    gains = sparse.hstack([overlaps, sparse.eye_array(n_classes)], format="csr")
    classes, clusters = min_weight_full_bipartite_matching(gains, maximize=True)
    return len(both[0]) - int(gains[classes, clusters].sum() - n_classes)


def centroid_index(centres_true: ArrayLike, centres_pred: ArrayLike) -> int:
    """How many clusters are in the wrong place: 0 means that every one was found.

    Each centre of one set points at its nearest in the other. The index is the number of centres that nothing
    points at, in the worse of the two directions.

    Parameters
    ----------
    centres_true, centres_pred : array-like of shape (n_centres, n_features)
        The numbers of centres may differ.

    Returns
    -------
    int
        The number of missed or surplus centres.

    References
    ----------
    P. Fränti, M. Rezaei and Q. Zhao, "Centroid index: Cluster level similarity measure", Pattern Recognition
    47(9), 2014.

    Examples
    --------
    >>> from ccce.metrics import centroid_index
    >>> centroid_index([[0.0], [10.0], [20.0]], [[-1.0], [1.0], [14.0]])
    1
    """
    true, found = (check_array(centres, dtype=np.float64) for centres in (centres_true, centres_pred))
    if true.shape[1] != found.shape[1]:
        raise ValueError(f"The centres have {true.shape[1]} and {found.shape[1]} features.")
    return max(len(b) - len(np.unique(nearest_labels(a, b))) for a, b in ((true, found), (found, true)))
