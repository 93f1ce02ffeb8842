"""The networks, on numpy and numba, with their backward passes written out."""
