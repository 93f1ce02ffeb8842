"""`seqtrain align`."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from seqtrain.decoding.alignment import Alignment, align
from seqtrain.engines.loading import ModelToRun
from seqtrain.features.frame_shift import USUAL_SHIFT, frame_shift_of
from seqtrain.features.front_end import FrontEnd
from seqtrain.features.losses import check_skips
from seqtrain.fsa.graph import Graph
from seqtrain.graphs.compiler import training_graph
from seqtrain.graphs.lang import Lang, load_lang
from seqtrain.graphs.missing_words import with_spelled_words
from seqtrain.kaldi.data_dir import DataDir, as_key
from seqtrain.kaldi.sequences import INT_VECTOR
from seqtrain.kaldi.transcripts import Transcripts
from seqtrain.kaldi.writing import write_table
from seqtrain.model.model import Model
from seqtrain.runtime.job import WHOLE, Job
from seqtrain.runtime.threads import map_in_order
from seqtrain.scorers.protocol import Scorer
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip, examples, located
from seqtrain.util.outputs import reserve, retire, together, whole_file
from seqtrain.util.tally import Tally

log = logging.getLogger(__name__)

ALIGNMENTS = "ali.gz"


class _ToAlign(NamedTuple):
    key: str
    outputs: Floats
    graph: Graph


class Aligner:
    """Aligns a directory's transcripts. Its `lang` has the words that the model could spell by itself too."""

    def __init__(self, model: Model[Scorer], data: DataDir, lang_dir: Path) -> None:
        lang = load_lang(lang_dir)
        self._model = model
        self._columns = model.outputs.columns_for(lang, lang_dir)
        self._text = data.text
        self.lang = with_spelled_words(lang, model.outputs.units, self._text)
        with located(data.path / "text"):
            self.lang.check_covers(self._text.values())

    def each(self, scored: Iterator[tuple[str, Floats]], tally: Tally, threads: int) -> Iterator[tuple[str, Alignment]]:
        """Yield each utterance that can be aligned, and tally all."""
        todo = _with_graphs(scored, self._text, self.lang, tally)
        for (key, _, _), found in map_in_order(self._align, todo, threads):
            if isinstance(found, Skip):
                tally.skip(key, found)
            else:
                tally.count(key)
                yield key, found

    def _align(self, item: _ToAlign) -> Alignment | Skip:
        scores = self._model.outputs.log_likelihoods(item.outputs)
        return align(item.graph, self._columns, self.lang.is_pause, scores, self._model.outputs.acoustic_scale)


def align_data(
    to_run: ModelToRun,
    data_dir: Path,
    lang_dir: Path,
    out_dir: Path,
    *,
    frame_shift: float | None = None,
    job: Job = WHOLE,
) -> None:
    """Write `ali.gz`, of transition-ids, and `ctm`, whose times count from the start of each utterance."""
    tally = Tally()
    with together(), to_run.open() as model:
        reserve(out_dir / job.file("ctm"))
        if frame_shift and model.front_end.settings.takes_waveform:
            raise InputError(f"--frame-shift is for stored features, and {to_run} takes waveforms")
        data = DataDir(data_dir)
        aligner = Aligner(model, data, lang_dir)
        names = ["", *aligner.lang.lexicon]
        seconds = (frame_shift or _frame_shift(data, model.front_end)) * model.stride
        scored = to_run.outputs(model, data, tally, job)
        with (
            whole_file(out_dir / job.file("ctm")) as ctm,
            write_table(out_dir / job.file(ALIGNMENTS), INT_VECTOR) as write,
        ):
            for key, found in aligner.each(scored, tally, to_run.threads):
                write(key, found.ids)
                name = as_key(key)
                for word, start, end in found.words:
                    ctm.write(f"{name} 1 {start * seconds:.3f} {(end - start) * seconds:.3f} {names[word]}\n".encode())
            check_skips(tally, data)
            retire(job.outdated(out_dir, ["ctm", ALIGNMENTS]))
    log.info("%s; wrote %s and %s", tally, out_dir / job.file(ALIGNMENTS), job.file("ctm"))


def _frame_shift(data: DataDir, front_end: FrontEnd) -> float:
    of_data = None if front_end.settings.takes_waveform else frame_shift_of(data)
    if shift := of_data or front_end.frame_shift:
        return shift
    log.warning("neither %s nor the model tells the frame shift; times assume 10 ms, or give --frame-shift", data)
    return USUAL_SHIFT


def _with_graphs(
    scored: Iterator[tuple[str, Floats]], text: Transcripts, lang: Lang, tally: Tally
) -> Iterator[_ToAlign]:
    for key, outputs in scored:
        words = lang.known_words(text[key], key) if key in text else Skip("no transcript", f"text has {examples(text)}")
        if isinstance(words, Skip):
            tally.skip(key, words)
        else:
            yield _ToAlign(key, outputs, training_graph(lang, words))
