"""`seqtrain score`."""

from collections.abc import Collection
from pathlib import Path

from seqtrain.decoding.error_rate import ErrorRate, error_rate
from seqtrain.errors import InputError, Skip, located
from seqtrain.files import decode, fields, keyed_lines
from seqtrain.graphs.lexicon import pronounce, read_lexicon
from seqtrain.kaldi.filenames import open_input
from seqtrain.kaldi.specifiers import parse_read


def _transcripts(name: str, ignored: Collection[str]) -> dict[str, list[str]]:
    """From a `text` file, a folder that holds one, or a specifier."""
    name = str(Path(name, "text")) if Path(name).is_dir() else parse_read(name).name
    with located(name), open_input(name) as source:
        lines = keyed_lines(decode(source.rest()))
    return {key: [word for word in fields(line) if word not in ignored] for key, line in lines.items()}


def score(reference: str, hypothesis: str, ignored: Collection[str] = (), lexicon: Path | None = None) -> ErrorRate:
    """With a lexicon, the hypotheses are phones, and the reference words are spelled as phones too."""
    references, hypotheses = _transcripts(reference, ignored), _transcripts(hypothesis, ignored)
    if lexicon:
        pronunciations = read_lexicon(lexicon)
        for key, words in references.items():
            if isinstance(phones := pronounce(words, pronunciations), Skip):
                raise InputError(f"{reference}: {key}: {phones.detail} is not in {lexicon}")
            references[key] = [phone for phone in phones if phone not in ignored]
    with located(f"{reference} against {hypothesis}"):
        return error_rate(references, hypotheses)
