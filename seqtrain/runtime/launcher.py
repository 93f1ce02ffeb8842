"""What mpiexec or srun tells a process about its job, read without starting MPI."""

import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# MPICH and Intel MPI; Open MPI; srun. A batch script that does not call srun has none of them.
_SIZE = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"
_LOCAL_SIZE = "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"
_LOCAL_RANK = "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"


def _first_number(names: tuple[str, ...], least: int = 1) -> int:
    values = (os.environ.get(name, "").partition("(")[0].partition(",")[0] for name in names)  # Slurm writes 2(x3),1
    return next((max(least, int(value)) for value in values if value.isdecimal()), least)


def launched_ranks() -> int:
    return 1 if os.environ.get("SEQTRAIN_NO_MPI") else _first_number(_SIZE)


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
