"""Short, serial Numba functions on arrays. They release the GIL, so that their callers can use threads.

Numba keeps a kernel's compiled code until the kernel's own file changes. After editing a function that a
kernel in another file calls, delete the `__pycache__` folders here.
"""
