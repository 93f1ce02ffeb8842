"""The released place of `InputError` and `Skip`, which users' code, pickles and tracebacks name."""

from seqtrain.util.errors import InputError, Skip

__all__ = ["InputError", "Skip"]
