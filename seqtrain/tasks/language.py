"""`seqtrain lang`, `seqtrain lm` and `seqtrain graph`."""

import logging
from collections import ChainMap
from pathlib import Path

from seqtrain.graphs.compiler import GraphCompiler
from seqtrain.graphs.lang import (
    BACKOFF,
    DECODING_GRAPH,
    EPSILON,
    RECORD,
    SPACE,
    Lang,
    load_lang,
    spelled_in,
    unit_names,
)
from seqtrain.graphs.lexicon import read_lexicon
from seqtrain.graphs.units import Units
from seqtrain.kaldi.data_dir import DataDir, read_transcripts
from seqtrain.kaldi.filenames import open_output
from seqtrain.kaldi.fsts import FST, from_graph
from seqtrain.kaldi.writing import write_object, write_table
from seqtrain.lm.arpa import arpa_text, read_arpa
from seqtrain.lm.ngram import END, START, estimate
from seqtrain.model.model_file import load_model
from seqtrain.util.errors import InputError, Skip, located
from seqtrain.util.files import read_text, rows
from seqtrain.util.settings import convert
from seqtrain.util.tally import Tally

log = logging.getLogger(__name__)

_RESERVED = {EPSILON, START, END, BACKOFF}


def _check_target(folder: Path, lang: Lang) -> None:
    def holds(*names: str) -> bool:
        return any((folder / name).exists() for name in names)

    if not holds(RECORD) and holds("lexicon.txt", "words.txt", DECODING_GRAPH):
        raise InputError(f"{folder} holds files that seqtrain did not make, and would overwrite; choose another folder")
    if holds(RECORD) and holds(DECODING_GRAPH, "den.fst") and load_lang(folder) != lang:
        raise InputError(f"{folder} holds graphs of another lang directory; remove it, or choose another folder")


def make_lang(
    lexicon_path: Path,
    folder: Path,
    *,
    topology: str | None = None,
    context: str = "monophone",
    model_path: Path | None = None,
    silence: str | None = None,
    silence_probability: float = 0.5,
    unknown: str | None = None,
) -> None:
    topology = topology or ("ctc" if model_path else "chain")
    units = None
    if model_path and ((units := load_model(model_path).units) is None or topology != "ctc"):
        raise InputError("--model is for the ctc topology, with a model that was trained on transcripts")
    needs_phones = units is None or units.kind == "phone"
    lexicon = {word: each for word, each in read_lexicon(lexicon_path, needs_phones).items() if word not in _RESERVED}
    if topology == "ctc":
        if silence:
            raise InputError("--silence-phone does not apply to the ctc topology, where blank covers silence")
        units = units or Units.collect("phone", [], lexicon)
        lexicon = spelled_in(units, lexicon)
        phones = unit_names(units)
        silence = SPACE if SPACE in phones else None
    else:
        found = Units.collect("phone", [], lexicon).symbols
        silence = silence or ("sil" if "sil" in found else "SIL")
        phones = (silence, *(phone for phone in found if phone != silence))
    fields = {"format_version": 1, "topology_name": topology, "context": context, "phones": phones, "unknown": unknown}
    fields |= {"silence": silence, "silence_probability": silence_probability, "lexicon": dict(sorted(lexicon.items()))}
    with located(lexicon_path):
        lang = convert(fields, Lang)
        pdfs = lang.topology.pdf_of_id.max() + 1
    _check_target(folder, lang)
    lang.save(folder)
    quiet = ":".join(map(str, lang.pauses))
    log.info(
        "%d words, %d phones, %d pdfs; for lattice criteria use --silence-phones %s",
        len(lexicon),
        len(phones),
        pdfs,
        quiet,
    )


def make_lm(text: Path, arpa: Path, order: int, keyed: bool, lexicon: Path | None) -> None:
    """Estimate a model from a data directory or its `text`, or with `keyed` false, from one sentence a line."""
    text = text / "text" if text.is_dir() else text
    lines = list(read_transcripts(text).values()) if keyed else [row for _, row in rows(read_text(text))]
    vocabulary = read_lexicon(lexicon, needs_phones=False).keys() - _RESERVED if lexicon else ()
    with located(text):
        model = estimate(([word for word in line if word not in _RESERVED] for line in lines), order, vocabulary)
    with open_output(str(arpa)) as stream:
        stream.write(arpa_text(model).encode())
    log.info("%d sentences, %d n-grams; wrote %s", len(lines), len(model.probabilities), arpa)


def make_graphs(lang_dir: Path, folder: Path, lm: str | None, data_dirs: list[Path], phone_lm_order: int) -> None:
    """Write the graphs. The folder gets a copy of the lang directory too, so that it is whole by itself."""
    if not (lm or data_dirs):
        raise InputError("give --lm for a decoding graph, or --data for LF-MMI's graphs")
    lang = load_lang(lang_dir)
    _check_target(folder, lang)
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
            write_object(str(folder / name), FST, from_graph(graph))
            log.info("wrote %s, with %d states and %d arcs", folder / name, graph.num_states, graph.num_arcs)
    if transcripts:
        with write_table(folder / "num.fsts", FST) as write:
            for key, words in sorted(ChainMap(*transcripts).items()):
                write(key, from_graph(compiler.training_graph(words)))
        log.info("wrote %s", folder / "num.fsts")


def _known_transcripts(data: DataDir, lang: Lang) -> dict[str, list[str]]:
    tally = Tally()
    known = {}
    for key, words in data.text.items():
        if isinstance(found := lang.known_words(words, key), Skip):
            tally.skip(key, found)
        else:
            tally.count(key)
            known[key] = found
    tally.check(data.path / "text")
    log.info("%s: %s", data, tally)
    return known
