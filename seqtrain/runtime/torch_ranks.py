"""Ranks that talk through `torch.distributed`: Gloo for what is on the host, and NCCL for what is on a GPU."""

import atexit
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import numpy as np
import torch
from torch import Tensor, distributed

from seqtrain.runtime.ranks import Ranks
from seqtrain.util.errors import InputError

_PATIENCE = timedelta(days=1)  # a rank may wait that long for another's survey or checkpoint


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise InputError(f"another rank has failed, or cannot be reached: {str(error).splitlines()[0]}") from error


class GlooRanks(Ranks):
    """They meet at MASTER_ADDR and MASTER_PORT."""

    def __init__(self, index: int, count: int) -> None:
        super().__init__()
        self.index = index
        self.count = count
        with _talking():
            distributed.init_process_group("gloo", rank=index, world_size=count, timeout=_PATIENCE)
        atexit.register(distributed.destroy_process_group)

    def wait_for_all(self) -> None:
        with _talking():
            distributed.barrier()

    def gather_arrays(self, array: np.ndarray) -> list[np.ndarray]:
        lengths = np.zeros(self.count, np.int64)
        lengths[self.index] = len(array)
        self.sum(lengths)
        padded = np.zeros((self.count, max(lengths.max(), 1), *array.shape[1:]), array.dtype)
        padded[self.index, : len(array)] = array
        rows = list(map(_as_bytes, padded))
        with _talking():
            distributed.all_gather(rows, rows[self.index].clone())
        return [each[:length] for each, length in zip(padded, lengths, strict=True)]

    def sum(self, array: np.ndarray) -> None:
        with _talking():
            distributed.all_reduce(torch.from_numpy(array))

    def copy_first(self, array: np.ndarray) -> None:
        if array.size:
            with _talking():
                distributed.broadcast(_as_bytes(array), 0)


def _as_bytes(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.reshape(-1, copy=False).view(np.uint8))


class TensorSum:
    """Sums a tensor over the ranks. On GPUs it stays there, unless two ranks share one, which NCCL refuses."""

    def __init__(self, ranks: Ranks, device: torch.device) -> None:
        self._ranks = ranks
        self._group = None
        if device.type == "cuda":
            places = ranks.gather(f"{socket.gethostname()} {torch.cuda.get_device_properties(device).uuid}", str)
            if len(set(places)) == ranks.count:
                self._group = process_group(ranks, "nccl")

    def __call__(self, tensor: Tensor) -> None:
        if self._group is not None:
            with _talking():
                distributed.all_reduce(tensor, group=self._group)
            return
        on_host = tensor.cpu()
        self._ranks.sum(on_host.numpy())
        if not tensor.is_cpu:
            tensor.copy_(on_host)


def process_group(ranks: Ranks, backend: str) -> distributed.ProcessGroup:
    """Make a group of all ranks. Under MPI, the first one tells the others where to meet."""
    with _talking():
        if distributed.is_initialized():
            return distributed.new_group(backend=backend, timeout=_PATIENCE)
        host = ranks.gather(socket.gethostname(), str)[0]
        store = distributed.TCPStore(host, 0, is_master=True, wait_for_workers=False) if ranks.is_first else None
        port = ranks.gather(store.port if store else 0, int)[0]
        store = store or distributed.TCPStore(host, port)
        distributed.init_process_group(
            backend, store=store, rank=ranks.index, world_size=ranks.count, timeout=_PATIENCE
        )
        atexit.register(distributed.destroy_process_group)
        return distributed.group.WORLD
