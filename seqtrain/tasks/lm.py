"""`seqtrain lm`."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from seqtrain.graphs.lang import BACKOFF, EPSILON, read_words
from seqtrain.kaldi.filenames import open_output, reserve_output
from seqtrain.kaldi.sniff import is_arpa
from seqtrain.kaldi.transcripts import sentences
from seqtrain.lm.arpa_writer import write_arpa
from seqtrain.lm.kneser_ney import estimate
from seqtrain.lm.ngram import NgramModel
from seqtrain.lm.numbered_text import NumberedText
from seqtrain.lm.perplexity import Perplexity, perplexity
from seqtrain.lm.pruning import Limits, pruned
from seqtrain.lm.stored import SUFFIX, holds_model, open_lm, save_ngrams
from seqtrain.lm.vocabulary import check_same_case, check_same_vocabulary
from seqtrain.util.errors import InputError, flag, located
from seqtrain.util.guard import Kind
from seqtrain.util.outputs import together
from seqtrain.util.text import normalised

log = logging.getLogger(__name__)

_ARPA = Kind("ARPA model", is_arpa)
_ARRAYS = Kind("model of n-grams", lambda head: head.startswith(b"PK"))


@dataclass(frozen=True)
class LmOptions:
    """None stands for "not given"."""

    order: int | None = None
    has_keys: bool | None = None
    lexicon: Path | None = None
    max_words: int | None = None
    unknown: str | None = None
    limits: Limits = field(default_factory=Limits)


@together()
def make_lm(source: Path, arpa: Path | None, options: LmOptions, test_text: Path | None = None) -> Perplexity | None:
    """Estimate a model from text, or take one from an ARPA file. Prune it, write it, and test it."""
    if arpa:
        reserve_output(str(arpa), _ARRAYS if arpa.suffix == SUFFIX else _ARPA)
    test = list(sentences(test_text, None)) if test_text else None
    model = _from_arpa(source, options) if holds_model(source) else _from_text(source, options)
    found = None
    if test is not None:
        words = {word for sentence in test for word in sentence}
        check_same_vocabulary(str(test_text), words, str(source), model.words)
        with located(test_text):
            found = perplexity(model, test)
    if arpa:
        _write(model, arpa)
        log.info("%d n-grams (%s); wrote %s", sum(model.sizes), ", ".join(map(str, model.sizes)), arpa)
    return found


def _write(model: NgramModel, path: Path) -> None:
    if path.suffix == SUFFIX:
        save_ngrams(model, path, kind=_ARRAYS)
        return
    with open_output(str(path), _ARPA) as stream:
        write_arpa(model, stream)


def _from_arpa(path: Path, options: LmOptions) -> NgramModel:
    for name in "order", "lexicon", "max_words", "unknown":
        if getattr(options, name) is not None:
            raise InputError(f"{flag(name)} is for a text, and {path} is a model already")
    if options.limits.min_count > 1:
        raise InputError(f"--min-count is for a text, and {path} is a model already")
    return pruned(open_lm(path), options.limits)


def _from_text(path: Path, options: LmOptions) -> NgramModel:
    if options.unknown and not options.max_words:
        raise InputError("--unknown needs --max-words")
    listed = read_words(options.lexicon, needs_phones=False) if options.lexicon else {}
    text = NumberedText.of(sentences(path, options.has_keys), left_out=(EPSILON, BACKOFF))
    if len(text.vocabulary) <= 2:
        raise InputError(f"{path}: it holds no words")
    check_same_case(str(path), text.vocabulary, str(options.lexicon), listed)

    unknown = normalised(options.unknown or ("<UNK>" if "<UNK>" in {*listed, *text.vocabulary} else "<unk>"))
    words = text.commonest(options.max_words, unknown) if options.max_words else text.vocabulary
    text = text.in_vocabulary([*words, *listed], unknown)
    log.info("%d sentences, %d words", text.num_sentences, len(text.tokens) - 2 * text.num_sentences)
    with located(path):
        model, counts = estimate(text, options.order or 3)
    return pruned(model, options.limits, counts)
