"""Joining the other processes that a launcher has started, through MPI or through PyTorch."""

from seqtrain.runtime.launcher import launched_ranks, place_in_torch_job
from seqtrain.runtime.ranks import Ranks
from seqtrain.util.errors import InputError
from seqtrain.util.extras import from_extra

_ALONE = "To run alone, as in a shell of `srun --pty`, set SEQTRAIN_NO_MPI=1"


def ranks_of_this_job() -> Ranks:
    if place := place_in_torch_job():
        from_extra("torch", "torch")
        from seqtrain.runtime.torch_ranks import GlooRanks

        return GlooRanks(*place)
    expected = launched_ranks()
    if expected == 1:
        return Ranks()
    try:
        ranks = Ranks(from_extra("mpi", "mpi4py.MPI").COMM_WORLD)
    except InputError as error:
        raise InputError(f"{expected} processes were launched, and {error}. {_ALONE}") from None
    except (ImportError, RuntimeError) as error:
        advice = "load your cluster's MPI, or on one machine run pip install mpich"
        raise InputError(f"mpi4py cannot load an MPI library: {advice}. {_ALONE}") from error
    if ranks.count != expected:
        raise InputError(
            f"{expected} processes were launched, but MPI sees {ranks.count}: mpi4py's MPI library does not match "
            f"the launcher. Try `srun --mpi=pmi2` or pmix. {_ALONE}"
        )
    return ranks
