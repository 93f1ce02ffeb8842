"""`seqtrain graph`."""

import logging
from collections import ChainMap
from pathlib import Path

from seqtrain.fsa.graph import Graph
from seqtrain.graphs.compiler import decoding_graph, denominator_graph, training_graph
from seqtrain.graphs.lang import DECODING_GRAPH, DENOMINATOR_GRAPH, GRAPH_LM, LEXICON, Lang, load_lang
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.fsts import FST, from_graph
from seqtrain.kaldi.writing import write_object, write_table
from seqtrain.lm.arpa import read_arpa
from seqtrain.lm.ngram import NgramModel
from seqtrain.lm.stored import SUFFIX, load_ngrams, save_ngrams
from seqtrain.runtime.allocator import memory_limit
from seqtrain.supervision.transcripts import check_not_empty
from seqtrain.util.errors import InputError, Skip, located
from seqtrain.util.outputs import hold, together
from seqtrain.util.tally import MAX_SKIPPED, Tally

log = logging.getLogger(__name__)

_BYTES_PER_NGRAM = 1000  # at the peak of the work
_MAX_NGRAMS = 30_000_000  # whose graph would come near the size of the largest file that can be read


@together()
def make_graphs(lang_dir: Path, folder: Path, lm: str | None, data_dirs: list[Path], phone_lm_order: int) -> None:
    """Write the graphs. The folder gets a copy of the lang directory too, so that it is whole by itself."""
    if not (lm or data_dirs):
        raise InputError("give --lm for a decoding graph, or --data for LF-MMI's graphs")
    lang = load_lang(lang_dir)
    _check_unedited(lang, lang_dir / LEXICON)
    hold(folder)
    lang.check_target(folder)
    model = _read_lm(lm) if lm else None
    with located(lm):
        decoding = decoding_graph(lang, model) if model else None
    transcripts = [_known_transcripts(DataDir(path), lang) for path in data_dirs]
    denominator = denominator_graph(lang, list(transcripts[0].values()), phone_lm_order) if transcripts else None

    if not folder.samefile(lang_dir):
        lang.save(folder)
    if model and decoding:
        _write_graph(folder / DECODING_GRAPH, decoding)
        save_ngrams(model, folder / GRAPH_LM)
    if denominator:
        _write_graph(folder / DENOMINATOR_GRAPH, denominator)
        with write_table(folder / "num.fsts", FST) as write:
            for key, words in sorted(ChainMap(*transcripts).items()):
                write(key, from_graph(training_graph(lang, words)))
        log.info("wrote %s", folder / "num.fsts")


def _check_unedited(lang: Lang, lexicon: Path) -> None:
    if lexicon.exists() and not lang.is_listed_in(lexicon):
        raise InputError(
            f"{lexicon} has been edited, and the graphs would lack those changes; first run `seqtrain lang` on it"
        )


def _read_lm(name: str) -> NgramModel:
    if not name.endswith(SUFFIX):
        return read_arpa(name, _check_fits)
    model = load_ngrams(Path(name))
    with located(name):
        _check_fits(sum(model.sizes))
    return model


def _check_fits(ngrams: int) -> None:
    most = min(memory_limit() // _BYTES_PER_NGRAM, _MAX_NGRAMS)
    if ngrams > most:
        raise InputError(
            f"a graph of its {ngrams:,} n-grams would not fit; the limit here is {most:,}. Build the graph from a "
            "small model, as `seqtrain lm LARGE SMALL --max-ngrams 1000000` makes, and give this one to "
            "`seqtrain decode --lm`"
        )


def _write_graph(path: Path, graph: Graph) -> None:
    write_object(path, FST, from_graph(graph))
    log.info("wrote %s, with %d states and %d arcs", path, graph.num_states, graph.num_arcs)


def _known_transcripts(data: DataDir, lang: Lang) -> dict[str, list[str]]:
    tally = Tally()
    known = {}
    text = data.text
    with located(data.path / "text"):
        lang.check_covers(text.values())
    check_not_empty(text, text, data.path / "text", MAX_SKIPPED)
    for key, words in text.items():
        if isinstance(found := lang.known_words(words, key), Skip):
            tally.skip(key, found)
        else:
            tally.count(key)
            known[key] = found
    tally.check(data.path / "text")
    log.info("%s: %s", data, tally)
    return known
