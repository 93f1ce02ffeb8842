"""`seqtrain score`."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from seqtrain.decoding.error_rate import ErrorRate, error_rate
from seqtrain.graphs.lang import SPACE
from seqtrain.graphs.lexicon import pronounce, read_lexicon
from seqtrain.kaldi.data_dir import utterances_by_speaker
from seqtrain.kaldi.filenames import open_input
from seqtrain.kaldi.specifiers import parse_read
from seqtrain.util.errors import InputError, Skip, examples, located
from seqtrain.util.files import decode, fields, keyed_lines, read_keyed_lines

_CONFUSIONS = 10


def read_text_table(name: str, ignored: Collection[str] = ()) -> dict[str, list[str]]:
    """Read transcripts from a `text` file, a folder that holds one, or a specifier."""
    name = str(Path(name, "text")) if Path(name).is_dir() else parse_read(name).name
    with located(name), open_input(name) as source:
        lines = keyed_lines(decode(source.rest()))
    return {key: [word for word in fields(line) if word not in ignored] for key, line in lines.items()}


class Scoring:
    """With a lexicon, hypotheses are phones and the reference is spelled as phones too. Spaces count as characters."""

    def __init__(
        self, reference: str, ignored: Collection[str] = (), lexicon: Path | None = None, characters: bool = False
    ) -> None:
        if lexicon and characters:
            raise InputError("give either --lexicon or --cer")
        self._name = reference
        self._ignored = ignored
        self._characters = characters
        self._references = self._read(reference)
        if lexicon:
            pronunciations = read_lexicon(lexicon)
            for key, words in self._references.items():
                if isinstance(phones := pronounce(words, pronunciations), Skip):
                    raise InputError(f"{reference}: {key}: {phones.detail} is not in {lexicon}")
                self._references[key] = [phone for phone in phones if phone not in ignored]

    def _read(self, name: str) -> dict[str, list[str]]:
        table = read_text_table(name, self._ignored)
        if not self._characters:
            return table
        return {key: [char.replace(" ", SPACE) for char in " ".join(words)] for key, words in table.items()}

    def rate(self, hypothesis: str) -> ErrorRate:
        hypotheses = self._read(hypothesis)
        with located(f"{self._name} against {hypothesis}"):
            return error_rate(self._references, hypotheses, "CER" if self._characters else "WER")

    def by_speaker(self, rate: ErrorRate, utt2spk: Path | None) -> dict[str, ErrorRate]:
        """Split the errors by speaker.

        By default they come from the `utt2spk` beside the reference, if there is one.
        """
        reference = Path(self._name)
        path = utt2spk or (reference if reference.is_dir() else reference.parent) / "utt2spk"
        speakers = read_keyed_lines(path) if utt2spk or path.is_file() else {}
        if missing := [key for key in rate.lengths if key not in speakers]:
            if utt2spk:
                raise InputError(f"{path}: no speaker for {examples(missing)}")
            return {}
        spoken = utterances_by_speaker({key: speakers[key] for key in rate.lengths})
        return {speaker: rate.of(keys) for speaker, keys in spoken.items()}


class Section(NamedTuple):
    """One part of the result, for JSON and for people."""

    facts: dict[str, object]
    lines: list[str]


def summary_of(rate: ErrorRate) -> Section:
    return Section({**_figures(rate), "missing_sentences": rate.missing}, [str(rate)])


def details_of(rate: ErrorRate, speakers: dict[str, ErrorRate]) -> Section:
    low, high = rate.interval()
    confusions = rate.confusions.most_common(_CONFUSIONS)
    facts: dict[str, object] = {
        "interval": (low, high),
        "speakers": {name: _figures(each) for name, each in speakers.items()},
        "confusions": [{"reference": said, "hypothesis": heard, "count": count} for (said, heard), count in confusions],
    }
    lines = [
        f"95% interval: {low:.2f} to {high:.2f}",
        *(f"speaker {name}: {each}" for name, each in speakers.items()),
        *(f"{count} x {said or '*'} -> {heard or '*'}" for (said, heard), count in confusions),
    ]
    return Section(facts, lines)


def comparison(rate: ErrorRate, other: ErrorRate) -> Section:
    difference, (low, high), p_value = rate.compared_with(other)
    facts = {**_figures(other), "difference": difference, "interval": (low, high), "p_value": p_value}
    line = f"against {other.percent:.2f}: {difference:+.2f}, 95% interval {low:+.2f} to {high:+.2f}, p = {p_value:.4f}"
    return Section({"against": facts}, [line])


def _figures(rate: ErrorRate) -> dict[str, object]:
    return {
        rate.name.lower(): rate.percent,
        "errors": rate.errors,
        "words": rate.words,
        **rate.kinds,
        "sentences": len(rate.lengths),
        "wrong_sentences": sum(1 for edits in rate.edits.values() if edits),
    }
