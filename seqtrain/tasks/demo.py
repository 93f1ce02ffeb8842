"""`seqtrain demo`: connected digits, from the features that ship in the package to a word error rate.

CTC with word units comes first. That model is then trained further with MMI, on lattices that it makes on the fly.
"""

import logging
from pathlib import Path

import numpy as np

from seqtrain.decoding.error_rate import ErrorRate
from seqtrain.engines.loading import ModelToRun
from seqtrain.fsa.graph import Graph
from seqtrain.graphs.expansion import expand
from seqtrain.graphs.lang import DECODING_GRAPH, LANG_VERSION, Lang
from seqtrain.kaldi.fsts import FST, from_graph
from seqtrain.kaldi.matrices import MATRIX
from seqtrain.kaldi.specifiers import WriteSpecifier
from seqtrain.kaldi.tables import read_table
from seqtrain.kaldi.writing import write_object, write_table
from seqtrain.model.model_file import load_model
from seqtrain.runtime.ranks import Ranks
from seqtrain.search.options import SearchOptions
from seqtrain.tasks.decode import decode
from seqtrain.tasks.score import References
from seqtrain.tasks.train import train
from seqtrain.training.preparation import RunOptions
from seqtrain.training.request import Request
from seqtrain.util.errors import InputError
from seqtrain.util.files import read_text, write_text
from seqtrain.util.watcher import Watcher

log = logging.getLogger(__name__)

_CORPUS = Path(__file__).parent.parent / "demo_data"
_MARK = "seqtrain-demo.txt"
_NOTICE = "The speech is synthetic: digits spoken by espeak-ng, and the test voices are not trained on."


def demo(folder: Path, threads: int, watch: Watcher) -> ErrorRate:
    """Run both stages. The folder ends up like a real recipe's, and a second run in it starts afresh."""
    folder = folder.absolute()
    data = folder / "data"
    graph = folder / "graph"
    ctc = folder / "ctc"
    mmi = folder / "mmi"
    if not (folder / _MARK).exists() and any(place.exists() for place in (data, graph, ctc, mmi)):
        raise InputError(f"{folder} holds data that is not the demo's; choose another folder")
    log.info(_NOTICE)
    write_text(folder / _MARK, _NOTICE + "\n")
    for part in ("train", "test"):
        _unpack(_CORPUS / part, data / part)

    def train_and_test(exp: Path, init: Path | None, decoding: SearchOptions, **supervision: str) -> ErrorRate:
        write_text(exp / "config.toml", read_text(_CORPUS / f"{exp.name}.toml"))
        request = Request.read(exp / "config.toml", {"supervision": supervision})
        train(data / "train", exp, request, RunOptions(init, threads=threads, restart=True), Ranks(), watch)
        decode(ModelToRun(exp, threads=threads), data / "test", exp / "decode_test", decoding)
        return References(data / "test").rate(exp / "decode_test")

    log.info("Stage 1: CTC.")
    after_ctc = train_and_test(ctc, None, SearchOptions())

    log.info("CTC makes %.2f%% word errors. Stage 2: MMI on its own lattices.", after_ctc.percent)
    _write_word_loop(ctc, graph)
    return train_and_test(mmi, ctc, SearchOptions(str(graph)), graph=str(graph))


def _unpack(source: Path, target: Path) -> None:
    for name in ("text", "utt2spk"):
        write_text(target / name, read_text(source / name))
    with write_table(WriteSpecifier(target / "feats.ark", target / "feats.scp"), MATRIX) as write:
        for key, features in read_table(source / "feats.ark", MATRIX):
            write(key, features)


def _write_word_loop(model: Path, folder: Path) -> None:
    """Write a graph in which any word may follow any. Each word is one unit."""
    units = load_model(model).outputs.units
    assert units is not None
    lang = Lang(
        LANG_VERSION, "ctc", "monophone", units.symbols, None, 0.0, None, {word: [(word,)] for word in units.symbols}
    )
    lang.save(folder)
    words = np.arange(1, len(units.symbols) + 1)
    none = np.zeros_like(words)
    loop = Graph.of(0, none, none, words, words, none, [0])
    write_object(folder / DECODING_GRAPH, FST, from_graph(expand(loop, lang.topology)))
