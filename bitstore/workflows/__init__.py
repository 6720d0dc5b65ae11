"""Whole jobs on stores and models: what the commands do, as Python functions."""
