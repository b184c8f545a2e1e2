"""CUDA memory, streams, graphs and kernels, over cuda-python or pycuda."""
