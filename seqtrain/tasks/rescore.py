"""`seqtrain rescore`."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from seqtrain.decoding.beam_search import Penalty
from seqtrain.decoding.lattice_paths import best_sequences, oracle_errors
from seqtrain.decoding.lm_swap import LmSwap, open_swap
from seqtrain.fsa.lattice import Lattice
from seqtrain.kaldi.arc_list import ArcList
from seqtrain.kaldi.lattices import LATTICE, from_lattice, to_lattice
from seqtrain.kaldi.specifiers import parse_read
from seqtrain.kaldi.symbols import read_symbols
from seqtrain.kaldi.tables import Table, read_table
from seqtrain.kaldi.writing import write_table
from seqtrain.runtime.job import WHOLE
from seqtrain.tasks.decode import HYPOTHESES, LATTICES, NBEST, check_output_folder
from seqtrain.tasks.score import read_text_table
from seqtrain.text.adaptation import TopicAdaptation
from seqtrain.text.topic_model import TopicModel
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip, check_shared_key, examples, located
from seqtrain.util.files import fields, read_keyed_lines
from seqtrain.util.outputs import reserve, retire, together, whole_file
from seqtrain.util.settings import NonNegative, Settings
from seqtrain.util.tally import Tally
from seqtrain.util.text import normalised

log = logging.getLogger(__name__)


class PathWeights(Settings, frozen=True):
    acoustic_scale: NonNegative
    lm_scale: NonNegative
    insertion_penalty: Penalty

    def scores(self, lattice: Lattice) -> Floats:
        scaled = self.acoustic_scale * lattice.acoustic_score + self.lm_scale * lattice.graph_score
        return scaled - self.insertion_penalty * (lattice.word != 0)


@dataclass(frozen=True)
class TopicOptions:
    model: Path
    segments: Path | None  # says which recording each utterance is from
    weight: float


Entries = Iterable[tuple[str, ArcList]]
Lattices = Iterator[tuple[str, Lattice]]


def _adapted(
    read: Callable[[], Lattices], names: dict[int, str], weights: PathWeights, topics: TopicOptions
) -> Lattices:
    """Read the lattices twice: for each recording's best words, and then to adapt them to its topics."""
    model = TopicModel.load(topics.model)
    heard = dict[str, list[int]]()
    segments = read_keyed_lines(topics.segments) if topics.segments else None

    def recording_of(key: str) -> str:
        if segments is not None and not segments.get(key):
            raise InputError(f"{topics.segments} has no recording for {key}")
        return key if segments is None else fields(segments[key])[0]

    for key, lattice in read():
        heard.setdefault(recording_of(key), []).extend(next(best_sequences(lattice, weights.scores(lattice)))[0])
    with located(topics.model):
        adaptation = TopicAdaptation(model, names, heard, topics.weight)
    for key, lattice in read():
        yield key, replace(lattice, graph_score=lattice.graph_score + adaptation.gains(recording_of(key), lattice.word))


def _lattices(
    entries: Entries, rspecifier: str, words: Path, names: dict[int, str], swap: LmSwap | None, tally: Tally
) -> Lattices:
    for key, arcs in entries:
        with located(rspecifier, key):
            if missing := set(arcs.output.tolist()) - names.keys() - {0}:
                raise InputError(f"{words} has no symbol for {max(missing)}")
            lattice = to_lattice(arcs)
            if swap and not isinstance(lattice, Skip):
                lattice = swap.apply(lattice)
        if isinstance(lattice, Skip):
            tally.skip(key, lattice)
        else:
            tally.count(key)
            yield key, lattice
    tally.check(rspecifier)


def _may_read_from(folder: Path, rspecifier: str) -> bool:
    """Say whether the folder's own lattices may be the ones that are being rescored."""
    specifier = parse_read(rspecifier)
    files = list(map(Path, specifier.files()))
    return specifier.is_script or any(not path.is_file() or path.parent.samefile(folder) for path in files)


@together()
def rescore(
    rspecifier: str,
    out_dir: Path,
    words: Path,
    weights: PathWeights,
    lms: tuple[str, str] | None = None,
    nbest: int | None = None,
    oracle: str | None = None,
    topics: TopicOptions | None = None,
) -> tuple[int, int] | None:
    """Write `text`, and with `topics` or `lms`, the old LM and the new, also lattices.

    With `oracle`, returns its errors and words.
    """
    check_output_folder(out_dir)
    reserve(out_dir / "text", HYPOTHESES)
    names = read_symbols(words)
    tally = Tally()
    references = read_text_table(oracle) if oracle else {}
    ids = {normalised(name): i for i, name in names.items()}
    fewest = {key: len(each) for key, each in references.items()}
    swap = open_swap(names, *lms) if lms else None
    table = Table(rspecifier, LATTICE) if topics else None

    def read() -> Lattices:
        return _lattices(
            table.items() if table else read_table(rspecifier, LATTICE), rspecifier, words, names, swap, tally
        )

    with ExitStack() as stack:
        text = stack.enter_context(whole_file(out_dir / "text", HYPOTHESES))
        lists = stack.enter_context(whole_file(out_dir / NBEST)) if nbest else None
        write = stack.enter_context(write_table(out_dir / LATTICES, LATTICE)) if lms or topics else None
        for key, lattice in _adapted(read, names, weights, topics) if topics else read():
            score = weights.scores(lattice)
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
    unwritten = [name for name, is_written in ((NBEST, nbest), (LATTICES, write)) if not is_written]
    if _may_read_from(out_dir, rspecifier) and not write:
        unwritten.remove(LATTICES)
    retire(WHOLE.outdated(out_dir, ["text"], unwritten))
    if absent := [key for key in references if key not in tally.done]:
        log.warning("%d references have no lattice, and count as deletions: %s", len(absent), examples(absent))
    log.info("%s; wrote %s", tally, out_dir / "text")
    return (sum(fewest.values()), sum(map(len, references.values()))) if oracle else None
