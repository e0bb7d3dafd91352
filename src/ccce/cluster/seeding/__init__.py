"""Ways to choose the rows that k-means starts from."""

from ccce.cluster.seeding._chains import AFKMC2, KMC2, FarthestPairMC2
from ccce.cluster.seeding._exact import GreedyCoreset, KMeansPlusPlus, Maximin, RandomRows
from ccce.cluster.seeding._farthest import farthest_pair
from ccce.cluster.seeding._seeder import Seeder

__all__ = [
    "AFKMC2",
    "KMC2",
    "FarthestPairMC2",
    "GreedyCoreset",
    "KMeansPlusPlus",
    "Maximin",
    "RandomRows",
    "Seeder",
    "farthest_pair",
]
