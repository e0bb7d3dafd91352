"""Ways to choose the rows that k-means starts from."""

from ccce.seeding._base import Seeder
from ccce.seeding._chains import AFKMC2, KMC2, FarthestPairMC2
from ccce.seeding._exact import GreedyCoreset, KMeansPlusPlus, Maximin, RandomRows
from ccce.seeding._farthest import farthest_pair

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
