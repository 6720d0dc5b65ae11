"""Large-margin nearest neighbours: learned weights for the nodes, and k-NN under them."""

from bitstore.learners.neighbors.lmnn.estimator import LMNN

__all__ = ["LMNN"]
