"""What every numba kernel stands on: compilation, the vector type, and sparse access to matrices."""
