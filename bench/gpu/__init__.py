"""The benchmark of the CUDA backend, beside PyTorch and CuPy."""

import os

# Read when PyTorch is imported. A pool of compilers would take the cores while they are timed.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
