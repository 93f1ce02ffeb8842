"""`seqtrain align`."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from seqtrain.decoding.alignment import TimedWord, align
from seqtrain.engines.inference import scorer_outputs
from seqtrain.engines.running import ModelToRun
from seqtrain.fsa.graph import Graph
from seqtrain.graphs.compiler import GraphCompiler
from seqtrain.graphs.lang import load_lang
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.sequences import INT_VECTOR
from seqtrain.kaldi.writing import write_table
from seqtrain.runtime.job import WHOLE, Job
from seqtrain.runtime.threads import map_in_order
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import Skip, examples
from seqtrain.util.files import whole_file
from seqtrain.util.tally import Tally

log = logging.getLogger(__name__)

ALIGNMENTS = "ali.gz"


def align_data(
    to_run: ModelToRun,
    data_dir: Path,
    lang_dir: Path,
    out_dir: Path,
    *,
    frame_shift: float = 0.01,
    threads: int = 1,
    graph_of: Callable[[list[str]], Graph] | None = None,
    job: Job = WHOLE,
) -> None:
    """Writes `ali.gz`, of transition-ids, and `ctm`, whose times count from the start of each utterance."""
    model = to_run.load()
    data = DataDir(data_dir)
    lang = load_lang(lang_dir)
    tally = Tally()
    columns = model.columns_for(lang, lang_dir)
    names = ["", *lang.lexicon]
    training_graph = graph_of or GraphCompiler(lang).training_graph
    is_pause = np.isin(lang.topology.phone_of_id, lang.pauses)
    seconds = frame_shift * model.front_end.settings.subsampling
    absent = Skip("no transcript", f"text has {examples(data.text)}")

    def with_graphs() -> Iterator[tuple[str, Floats, Graph]]:
        for key, outputs in scorer_outputs(model, model.reader(data), job.keys(data.keys), tally):
            if isinstance(words := lang.known_words(data.text[key], key) if key in data.text else absent, Skip):
                tally.skip(key, words)
            else:
                yield key, outputs, training_graph(words)

    def work(item: tuple[str, Floats, Graph]) -> tuple[Ints, list[TimedWord]] | Skip:
        return align(item[2], columns, is_pause, model.log_likelihoods(item[1]), model.acoustic_scale)

    with (
        whole_file(out_dir / job.file("ctm")) as ctm,
        write_table(out_dir / job.file(ALIGNMENTS), INT_VECTOR) as write,
    ):
        for (key, _, _), found in map_in_order(work, with_graphs(), threads):
            if isinstance(found, Skip):
                tally.skip(key, found)
                continue
            tally.count(key)
            write(key, found[0])
            for word, start, end in found[1]:
                ctm.write(f"{key} 1 {start * seconds:.3f} {(end - start) * seconds:.3f} {names[word]}\n".encode())
        tally.check(data)
    log.info("%s; wrote %s and %s", tally, out_dir / job.file(ALIGNMENTS), job.file("ctm"))
