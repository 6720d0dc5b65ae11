"""k-means on the bits."""

from bitstore.learners.kmeans.estimator import KMeans

__all__ = ["KMeans"]
