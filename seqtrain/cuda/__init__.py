"""The criteria on a GPU: numba-cuda kernels that work in place on PyTorch's tensors, and on its stream."""
