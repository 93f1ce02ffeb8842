"""Telling what a file holds from its first bytes."""

import re

from seqtrain.kaldi.codec import shown
from seqtrain.kaldi.openfst_binary import MAGIC
from seqtrain.kaldi.source import BINARY
from seqtrain.util.errors import InputError

SAMPLE_BYTES = 1 << 16

_NUMBER = rb"[-+]?(?:[0-9.]+(?:e[-+]?[0-9]+)?|inf|infinity|nan)"
_FST_LINE = rb"[0-9]+(?:[ \t]+[0-9]+){0,3}(?:[ \t]+%s(?:,%s(?:,[0-9_]*)?)?)?[ \t]*" % (_NUMBER, _NUMBER)


def sniff(sample: bytes) -> tuple[str, str]:
    """Tell the container (`object`, `archive` or `script`), and the kind of its values. A script's kind is empty."""
    sample = sample.removeprefix(b"\xef\xbb\xbf").lstrip()
    if not sample:
        raise InputError("it is empty")
    if is_arpa(sample):
        return "object", "arpa model"
    if sample.startswith((BINARY, MAGIC, b"[", b"<TransitionModel>", b"<Nnet>")) or _is_text_fst(sample):
        return "object", sniff_value(sample)
    if not (match := re.match(rb"[^\0-\x20]+[ \t]?", sample)):
        raise InputError(f"not a file that seqtrain knows: it starts with {shown(sample)}")
    value = sample[match.end() :]
    if (
        re.match(rb"[^\0\n]*(:[0-9]+(\[[^]]*\])?|\||/\S+|\.(ark|gz|mat|fst))[ \t\r]*(\n|$)", value)
        and value[:4] != MAGIC
    ):
        return "script", ""
    return "archive", sniff_value(value)


def is_arpa(sample: bytes) -> bool:
    return bool(re.search(rb"(?:^|\r|\A\xef\xbb\xbf)\\data\\\s+ngram", sample, re.MULTILINE))


def _is_text_fst(sample: bytes) -> bool:
    """Tell an FST from an archive with numbers for keys, by an arc that leaves a state named elsewhere."""
    lines = sample.strip().splitlines()[:50]
    rows = [line.split() for line in lines]
    joined = {row[1] for row in rows if len(row) > 2} & {row[0] for row in rows if row}
    return bool(joined) and all(re.fullmatch(_FST_LINE, line.strip(), re.IGNORECASE) for line in lines)


def sniff_value(sample: bytes) -> str:
    body = sample.removeprefix(BINARY)
    if body.lstrip().startswith((b"<TransitionModel>", b"<Nnet>")):
        return "nnet1 model" if body.lstrip().startswith(b"<N") else "transition model"
    if body.startswith(MAGIC):
        return "lattice" if b"lattice" in body[:40] else "fst"
    return _binary_kind(body) if sample.startswith(BINARY) else _text_kind(sample)


def _binary_kind(body: bytes) -> str:
    if body[:2] in (b"FM", b"DM", b"CM", b"FV", b"DV"):
        return "vector" if body[1:2] == b"V" else "matrix"
    if body[:1] != b"\4":
        raise InputError(f"not a Kaldi object that seqtrain knows: it starts with {shown(body)}")
    # Every number has a 4 in front, so the count of those says how the first number is meant.
    length = int.from_bytes(body[1:5], "little")
    marks = body[5::5]
    following = len(marks) - len(marks.lstrip(b"\4"))
    if following == 0 and length > 0:
        return "float"
    if following == len(marks) and following < length:  # the sample ends first; a weight is no small integer
        return "posterior" if body[19:20] != b"\0" and body[9:10] == b"\0" else "int-vector"
    return "posterior" if following > length else "int-vector"


def _text_kind(sample: bytes) -> str:
    first, _, rest = sample.partition(b"\n")
    first = first.strip()
    if _is_text_fst(sample) or (not first and _is_text_fst(rest.replace(b"\r", b"").split(b"\n\n")[0])):
        return "lattice" if b"," in sample else "fst"
    if first.startswith(b"["):
        if first.count(b"[") > 1:
            return "posterior"
        return "vector" if first.endswith(b"]") and first[1:-1].strip() else "matrix"
    if re.fullmatch(rb"[-0-9 \t]*", first):
        return "int-vector"
    if re.fullmatch(_NUMBER, first):
        return "float"
    if re.search(rb"[\0-\x08]", first):
        raise InputError(f"not a Kaldi object that seqtrain knows: it starts with {shown(sample)}")
    return "text"
