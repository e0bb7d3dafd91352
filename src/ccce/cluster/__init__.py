"""k-means, and the consensus of many partitions."""

from ccce.cluster._consensus import consensus
from ccce.cluster._consensus_clustering import ConsensusClustering
from ccce.cluster._kmeans import KMeans
from ccce.cluster._partitions import partition_ensemble

__all__ = ["ConsensusClustering", "KMeans", "consensus", "partition_ensemble"]
