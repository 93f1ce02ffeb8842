"""Prints a table of ratios, and notes under it. A group yields rows and notes."""

import argparse
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

# Before numpy loads, and for the programs that run from here.
os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

from benchmarks import (
    ctc,
    decoding,
    epochs,
    fine_tuning,
    lattices,
    lfmmi,
    long_recordings,
    long_speech,
    networks,
    on_the_fly,
    outside,
    own_words,
    parakeet,
    scaling,
    start_up,
    starts,
    text,
    transducer_errors,
    transducers,
    untidy,
    vocabulary,
)
from benchmarks.harness import HEADER, Absent, Row

GROUPS = {
    "ctc": ctc.beside_torch,
    "ctc-in-torch": ctc.through_torch,
    "optax": ctc.beside_optax,
    "rnnt": transducers.rnnt_beside_torchaudio,
    "tdt": transducers.tdt_beside_transformers,
    "lfmmi": lfmmi.beside_kaldi,
    "lattices": lattices.beside_kaldi,
    "networks": networks.beside_torch,
    "default-network": networks.default_beside_torch,
    "fine-tuning": fine_tuning.beside_a_plain_loop,
    "smbr-epoch": epochs.smbr_beside_kaldi,
    "lfmmi-epoch": epochs.lfmmi_beside_kaldi,
    "features": long_speech.features_beside_kaldi,
    "int8": long_speech.int8_beside_float32,
    "decoding": decoding.search_beside_kaldi,
    "reading": decoding.reading_beside_kaldi,
    "threads": epochs.two_threads,
    "start-up": start_up.times,
}
ON_REQUEST = {
    "joint": transducers.joint_beside_transformers,
    "built-in-transducer": transducer_errors.built_in_beside_ctc,
    "same-words": transducer_errors.parakeet_beside_transformers,
    "parakeet": parakeet.beside_its_peers,
    "large-corpora": scaling.large_corpora,
    "long-utterances": scaling.long_utterances,
    "ranks": scaling.two_ranks,
    "bmuf": scaling.block_momentum,
    "lm": vocabulary.lm_beside_irstlm,
    "graph": vocabulary.graph_costs,
    "trigram": vocabulary.search_beside_kaldi,
    "hour": vocabulary.one_hour,
    "large-lm": vocabulary.fifty_million_ngrams,
    "on-the-fly": on_the_fly.beside_ce_and_stored_lattices,
    "joined": long_recordings.errors_and_confidence,
    "loose-transcripts": long_recordings.loose_alignment,
    "long-recordings": long_recordings.time_and_memory,
    "outside": outside.errors_by_condition,
    "starts": starts.word_errors_by_seed,
    "onnx": long_recordings.onnx_beside_ours,
    "hotwords": own_words.hotwords,
    "pyctcdecode": own_words.hotwords_beside_pyctcdecode,
    "long-lists": own_words.long_lists,
    "open-vocabulary": own_words.open_vocabulary,
    "grammar": own_words.grammar,
    "subtitles": untidy.subtitles,
    "swapped": untidy.swapped,
    "teacher": untidy.teacher,
    "video": untidy.video,
    "glove": text.word_vectors,
    "topics": text.topics_beside_tomotopy,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of: {', '.join(GROUPS | ON_REQUEST)}")
    parser.add_argument("--work", type=Path, help="keep the files here")
    arguments = parser.parse_args()
    known = GROUPS | ON_REQUEST
    if unknown := set(arguments.groups) - known.keys():
        parser.error(f"unknown group {min(unknown)}")
    kept = arguments.work and arguments.work.resolve()
    if kept:
        kept.mkdir(parents=True, exist_ok=True)
    notes = []

    print(HEADER)
    with tempfile.TemporaryDirectory() as work, ExitStack() as at_the_end:
        at_the_end.callback(lambda: print("", *(f"- {note}" for note in notes), sep="\n"))
        for name in arguments.groups or GROUPS:
            try:
                for result in known[name](kept or Path(work)):
                    if isinstance(result, Row):
                        print(result, flush=True)
                    else:
                        notes.append(result)
                        print(result, file=sys.stderr)  # a long run may not reach its end
            except Absent as why:
                print(f"| {name} | skipped: {why} |" + " |" * 4, flush=True)


main()
