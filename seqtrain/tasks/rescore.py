"""`seqtrain rescore`."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from seqtrain.decoding.beam_search import Penalty
from seqtrain.decoding.rescoring import best_sequences, oracle_errors, with_other_lm
from seqtrain.errors import InputError, Skip, check_shared_key, examples, located
from seqtrain.files import whole_file
from seqtrain.fsa.lattice import Lattice
from seqtrain.graphs.arpa import read_arpa
from seqtrain.kaldi.lattices import LATTICE, from_lattice, to_lattice
from seqtrain.kaldi.symbols import read_symbols
from seqtrain.kaldi.tables import read_table
from seqtrain.kaldi.writing import write_table
from seqtrain.settings import NonNegative, Settings
from seqtrain.tally import Tally
from seqtrain.tasks.decode import LATTICES, check_output_folder
from seqtrain.tasks.score import read_text_table

log = logging.getLogger(__name__)


class Weights(Settings, frozen=True):
    acoustic_scale: NonNegative
    lm_scale: NonNegative
    insertion_penalty: Penalty


def _lattices(
    rspecifier: str, words: Path, names: dict[int, str], lms: tuple[str, str] | None, tally: Tally
) -> Iterator[tuple[str, Lattice]]:
    models = [read_arpa(name) for name in lms or ()]
    for key, arcs in read_table(rspecifier, LATTICE):
        with located(rspecifier, key):
            if missing := set(arcs.output.tolist()) - names.keys() - {0}:
                raise InputError(f"{words} has no symbol for {max(missing)}")
            lattice = to_lattice(arcs)
            if models and not isinstance(lattice, Skip):
                lattice = with_other_lm(lattice, names, models[0], models[1])
        if isinstance(lattice, Skip):
            tally.skip(key, lattice)
        else:
            tally.count(key)
            yield key, lattice
    tally.check(rspecifier)


def rescore(
    rspecifier: str,
    out_dir: Path,
    words: Path,
    weights: Weights,
    lms: tuple[str, str] | None = None,
    nbest: int | None = None,
    oracle: str | None = None,
) -> tuple[int, int] | None:
    """Writes `text`; with `lms`, the old LM and the new, also lattices. With `oracle`, returns its errors and words."""
    check_output_folder(out_dir)
    names, tally, references = read_symbols(words), Tally(), read_text_table(oracle) if oracle else {}
    ids, fewest = {name: i for i, name in names.items()}, {key: len(each) for key, each in references.items()}
    with ExitStack() as stack:
        text = stack.enter_context(whole_file(out_dir / "text"))
        lists = stack.enter_context(whole_file(out_dir / "nbest")) if nbest else None
        write = stack.enter_context(write_table(out_dir / LATTICES, LATTICE)) if lms else None
        for key, lattice in _lattices(rspecifier, words, names, lms, tally):
            score = weights.acoustic_scale * lattice.acoustic_score + weights.lm_scale * lattice.graph_score
            score -= weights.insertion_penalty * (lattice.word != 0)
            for rank, (sequence, total) in enumerate(islice(best_sequences(lattice, score), nbest or 1), 1):
                line = "".join(f" {names[word]}" for word in sequence) + "\n"
                if rank == 1:
                    text.write(f"{key}{line}".encode())
                if lists:
                    lists.write(f"{key}-{rank} {total:.4f}{line}".encode())
            if write:
                write(key, from_lattice(lattice))
            if key in references:
                fewest[key] = oracle_errors(lattice, [ids.get(word, -1) for word in references[key]])
        if oracle:
            check_shared_key(rspecifier, sorted(tally.done), oracle, references)
    if absent := [key for key in references if key not in tally.done]:
        log.warning("%d references have no lattice, and count as deletions: %s", len(absent), examples(absent))
    log.info("%s; wrote %s", tally, out_dir / "text")
    return (sum(fewest.values()), sum(map(len, references.values()))) if oracle else None
