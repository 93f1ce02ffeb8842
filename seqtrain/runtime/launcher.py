"""What mpiexec, srun or torchrun tells a process about its job, read without starting MPI."""

import os
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# MPICH and Intel MPI; Open MPI; srun. A batch script that does not call srun has none of them.
_SIZE = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"
_RANK = "PMI_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"
# torchrun's come first, since it may itself be started by one of the others.
_LOCAL_SIZE = "LOCAL_WORLD_SIZE", "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"
_LOCAL_RANK = "LOCAL_RANK", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"
_MEETING_PLACE = {"MASTER_ADDR", "MASTER_PORT"}


def _first_number(names: tuple[str, ...], least: int = 1) -> int:
    values = (os.environ.get(name, "").partition("(")[0].partition(",")[0] for name in names)  # Slurm writes 2(x3),1
    return next((max(least, int(value)) for value in values if value.isdecimal()), least)


def launched_ranks() -> int:
    return 1 if os.environ.get("SEQTRAIN_NO_MPI") else _first_number(_SIZE)


def place_in_torch_job() -> tuple[int, int] | None:
    """Find this rank and the number of ranks, if they are to meet through PyTorch and not through MPI."""
    if os.environ.get("SEQTRAIN_NO_MPI") or not os.environ.keys() >= _MEETING_PLACE:
        return None
    if os.environ.keys() >= {"RANK", "WORLD_SIZE"}:
        place = _first_number(("RANK",), 0), _first_number(("WORLD_SIZE",))
    elif find_spec("mpi4py") is None:
        place = _first_number(_RANK, 0), launched_ranks()
    else:
        return None
    return place if place[1] > 1 else None


def local_rank() -> int:
    return _first_number(_LOCAL_RANK, 0)


def cores_of_this_rank() -> int:
    """Count the cores that it is bound to, up to its share of the machine's."""
    machine = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    return max(1, min(allowed, machine // _first_number(_LOCAL_SIZE)))


def joined_world() -> "Intracomm | None":
    """Find MPI's communicator, if this process has joined a job of several."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi.COMM_WORLD if mpi and launched_ranks() > 1 else None
