"""Transcripts and lexicons with `normalise_text = false`. Stopped runs have their units from these very rules."""

import re
from pathlib import Path

from seqtrain.graphs.lexicon import Lexicon
from seqtrain.util.files import fields, read_text


def _rows(path: Path | str) -> list[list[str]]:
    return [row for line in re.split(r"[\r\n]", read_text(path)) if (row := fields(line))]


def verbatim_transcripts(path: Path) -> dict[str, list[str]]:
    return {key: words for key, *words in _rows(path)}


def verbatim_lexicon(path: Path | str) -> Lexicon:
    rows = [row for row in _rows(path) if not row[0].startswith(";;;")]
    is_weighted = all(len(row) > 2 and re.fullmatch(r"1|[01]?\.[0-9]*|[0-9.]+e-[0-9]+", row[1]) for row in rows)
    lexicon: Lexicon = {}
    for word, *phones in rows:
        lexicon.setdefault(re.sub(r"(?<=.)\([0-9]+\)$", "", word), []).append(tuple(phones[is_weighted:]))
    return lexicon
