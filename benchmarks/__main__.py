"""python -m benchmarks [GROUP...] [--chart FILE]"""

import argparse
import os
import tempfile
from pathlib import Path

# Before numpy loads, and for the programs that run from here.
os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

from benchmarks import ctc, decoding, epochs, lattices, lfmmi, networks
from benchmarks.harness import HEADER, Absent

GROUPS = {
    "ctc": ctc.beside_torch,
    "optax": ctc.beside_optax,
    "lfmmi": lfmmi.beside_kaldi,
    "lattices": lattices.beside_kaldi,
    "networks": networks.beside_torch,
    "smbr-epoch": epochs.smbr_beside_kaldi,
    "lfmmi-epoch": epochs.lfmmi_beside_kaldi,
    "decoding": decoding.search_beside_kaldi,
    "reading": decoding.reading_beside_kaldi,
    "threads": epochs.two_threads,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of: {', '.join(GROUPS)}")
    parser.add_argument("--work", type=Path, help="keep the files here")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - GROUPS.keys():
        parser.error(f"unknown group {min(unknown)}")

    rows = []
    print(HEADER)
    with tempfile.TemporaryDirectory() as work:
        for name in arguments.groups or GROUPS:
            try:
                for row in GROUPS[name](arguments.work or Path(work)):
                    rows.append(row)
                    print(row, flush=True)
            except Absent as why:
                print(f"| {name} | skipped: {why} |" + " |" * 5, flush=True)
    print("", *(f"- {row.note}" for row in rows if row.note), sep="\n")


main()
