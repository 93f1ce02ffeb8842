"""`seqtrain graph`."""

import logging
from collections import ChainMap
from pathlib import Path

from seqtrain.graphs.compiler import GraphCompiler
from seqtrain.graphs.lang import DECODING_GRAPH, Lang, load_lang
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.fsts import FST, from_graph
from seqtrain.kaldi.writing import write_object, write_table
from seqtrain.lm.arpa import read_arpa
from seqtrain.util.errors import InputError, Skip, located
from seqtrain.util.tally import Tally

log = logging.getLogger(__name__)


def make_graphs(lang_dir: Path, folder: Path, lm: str | None, data_dirs: list[Path], phone_lm_order: int) -> None:
    """Write the graphs. The folder gets a copy of the lang directory too, so that it is whole by itself."""
    if not (lm or data_dirs):
        raise InputError("give --lm for a decoding graph, or --data for LF-MMI's graphs")
    lang = load_lang(lang_dir)
    lang.check_target(folder)
    compiler = GraphCompiler(lang)
    decoding = None
    if lm:
        model = read_arpa(lm)
        with located(lm):
            decoding = compiler.decoding_graph(model)
    transcripts = [_known_transcripts(DataDir(path), lang) for path in data_dirs]
    denominator = compiler.denominator(list(transcripts[0].values()), phone_lm_order) if transcripts else None
    lang.save(folder)
    for name, graph in (DECODING_GRAPH, decoding), ("den.fst", denominator):
        if graph:
            write_object(folder / name, FST, from_graph(graph))
            log.info("wrote %s, with %d states and %d arcs", folder / name, graph.num_states, graph.num_arcs)
    if transcripts:
        with write_table(folder / "num.fsts", FST) as write:
            for key, words in sorted(ChainMap(*transcripts).items()):
                write(key, from_graph(compiler.training_graph(words)))
        log.info("wrote %s", folder / "num.fsts")


def _known_transcripts(data: DataDir, lang: Lang) -> dict[str, list[str]]:
    tally = Tally()
    known = {}
    text = data.text
    with located(data.path / "text"):
        lang.check_covers(text.values())
    for key, words in text.items():
        if isinstance(found := lang.known_words(words, key), Skip):
            tally.skip(key, found)
        else:
            tally.count(key)
            known[key] = found
    tally.check(data.path / "text")
    log.info("%s: %s", data, tally)
    return known
