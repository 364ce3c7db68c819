"""Segmentation with no labels: k-means on colour and position, then merging into classes."""

from jaxseg.clustering.gap import GapCurve, gap_statistic
from jaxseg.clustering.lloyd import Clusters, kmeans
from jaxseg.clustering.segmenting import Segmentation, segment
from jaxseg.config.clustering import ClusterConfig

__all__ = [
    "ClusterConfig",
    "Clusters",
    "GapCurve",
    "Segmentation",
    "gap_statistic",
    "kmeans",
    "segment",
]
