"""k-means, and the consensus of many partitions."""

from ccce.cluster._consensus import consensus
from ccce.cluster._ensemble import ConsensusClustering, partition_ensemble
from ccce.cluster._kmeans import KMeans

__all__ = ["ConsensusClustering", "KMeans", "consensus", "partition_ensemble"]
