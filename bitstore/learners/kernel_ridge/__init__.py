"""Kernel ridge regression on a weighted Hamming distance."""
