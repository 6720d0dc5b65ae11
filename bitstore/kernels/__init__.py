"""Short, serial Numba functions on arrays. They release the GIL; Dask owns all parallelism."""
