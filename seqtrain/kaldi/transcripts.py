"""Files of words: Kaldi's `text`, sclite's `trn`, and plain sentences."""

import re
import sys
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from seqtrain.kaldi.filenames import FileName, open_input
from seqtrain.util.errors import InputError, examples, located
from seqtrain.util.files import decode, fields, split_lines
from seqtrain.util.text import words_of

START = "<s>"
END = "</s>"

Transcripts = dict[str, list[str]]

_TRN_LINE = re.compile(r"(.*)\(\s*([^\s()]+)(?:\s+-?[0-9.]+)?\s*\)\s*")  # Sphinx puts a score after the key
_KEY_LIKE = re.compile(r"[0-9_]|\w[-/.]\w")
_SAMPLED_LINES = 1000


def without_marks(words: Sequence[str]) -> list[str]:
    return [word for word in words if word not in (START, END)]


def text_file(name: FileName) -> FileName:
    """Let a folder stand for the `text` in it."""
    return Path(name, "text") if Path(name).is_dir() else name


def read_transcripts(name: FileName) -> Transcripts:
    """Read each key's words, normalised and with no sentence marks. Keys stay as they are."""
    with located(name), open_input(name) as source:
        lines = split_lines(decode(source.rest()))
        numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
        split = _split_trn if _is_trn([line for _, line in numbered]) else _split_keyed
        transcripts: Transcripts = {}
        for number, line in numbered:
            key, words = split(line)
            if key in transcripts:
                raise InputError(f"line {number}: duplicate key {key}")
            transcripts[key] = list(map(sys.intern, without_marks(words_of(words))))
    return transcripts


def _split_keyed(line: str) -> tuple[str, str]:
    key, *words = line.split(maxsplit=1)
    return key, "".join(words)


def _split_trn(line: str) -> tuple[str, str]:
    match = _TRN_LINE.fullmatch(line)
    assert match is not None
    return match[2], match[1]


def _is_trn(lines: list[str]) -> bool:
    """Say whether every line ends in a key of its own, in parentheses, and not in a remark such as `(laughs)`."""
    keys = []
    for line in lines:
        if not (match := _TRN_LINE.fullmatch(line)):
            return False
        keys.append(match[2])
    first_words = [fields(line)[0] for line in lines]
    return _look_like_keys(keys) or (len(set(keys)) == len(keys) and not _look_like_keys(first_words))


def _look_like_keys(words: list[str]) -> bool:
    """Say whether nearly all have a digit or a separator, or else all start alike, and few are repeated."""
    if len(set(words)) <= len(words) / 2:
        return False
    marked = sum(1 for word in words if _KEY_LIKE.search(word))
    return marked >= 0.9 * len(words) or (len(words) > 1 and len({word[:2] for word in words}) == 1)


def lines_of(name: FileName) -> Iterator[tuple[int, str]]:
    """Yield the number and the text of each line, as a stream."""
    with located(name), open_input(name) as source:
        yield from source.lines()


def sentences(name: FileName, has_keys: bool | None, refuses_doubt: bool = True) -> Iterator[list[str]]:
    """Stream the words of each line. Where it is not said whether the lines have keys, the first ones show it."""
    name = text_file(name)
    lines = (line for _, line in lines_of(name) if line.strip())
    sample = list(islice(lines, _SAMPLED_LINES))
    is_trn = has_keys is not False and _is_trn(sample)
    if has_keys is None and not is_trn:
        has_keys = _has_keys(name, [_split_keyed(line)[0] for line in sample], refuses_doubt)
    for line in chain(sample, lines):
        if is_trn and (match := _TRN_LINE.fullmatch(line)):
            line = match[1]
        elif has_keys:
            line = _split_keyed(line)[1]
        yield without_marks(words_of(line))


def _has_keys(name: FileName, first_words: list[str], refuses_doubt: bool) -> bool:
    path = Path(name)
    in_data_dir = any((path.parent / other).exists() for other in ("utt2spk", "wav.scp", "feats.scp"))
    if not first_words or _look_like_keys(first_words) or (in_data_dir and path.name.startswith("text")):
        return True
    if len(set(first_words)) < len(first_words) or not refuses_doubt:
        return False
    raise InputError(
        f"{name}: its lines start with {examples(first_words)}. Are those keys, or words? Give --keys or --no-keys"
    )
