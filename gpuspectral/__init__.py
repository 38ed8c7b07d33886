"""Fast spectral clustering on CUDA GPUs and on the CPU."""

__version__ = "0.1.0"
