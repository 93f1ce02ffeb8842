"""How long short commands take, and the first compilation, on the wall clock."""

import shutil
import statistics
import time

from benchmarks.epochs import LATTICE_FREE, PLAIN, TDNN, train
from benchmarks.harness import timed
from benchmarks.programs import enter_an4, shell

DERIVS = (
    "seqtrain derivs ark:golden/loglikes.ark ark:/dev/null --criterion smbr --lattices ark:golden/lat.ark "
    "--alignments ark:golden/ali.ark --transition-model golden/trans.mdl"
)


def times(work):
    enter_an4()
    for name, command in ("--help", "seqtrain --help"), ("derivs", DERIVS):
        seconds = statistics.median(timed(lambda command=command: shell(command), time.monotonic)() for _ in range(5))
        yield f"A warm `{name}`: {seconds:.2f} s"

    cache = f"NUMBA_CACHE_DIR={work}/kernels"
    for name, run in {
        "LF-MMI training": lambda: train(work, "data/train", PLAIN + TDNN, LATTICE_FREE, cache),
        "the demo, which trains, aligns and decodes": lambda: shell(f"{cache} seqtrain demo"),
    }.items():
        shutil.rmtree(work / "kernels", ignore_errors=True)
        cold, warm = (timed(run, time.monotonic)() for _ in range(2))
        yield f"The first compilation, for {name}: {cold - warm:.0f} s"
