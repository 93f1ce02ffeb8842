"""The `vocab.json` of wav2vec2's CTC tokenizer, to and from a model's units."""

import json
import logging
from pathlib import Path
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from seqtrain.graphs.units import Units
from seqtrain.graphs.word_pieces import WORD_MARK
from seqtrain.scorers.pretrained.library import Repository, transformers_library
from seqtrain.scorers.settings import Origin
from seqtrain.util.files import read_text

log = logging.getLogger(__name__)


def languages(repository: Repository) -> list[str]:
    """List those that have a vocabulary of their own, as in MMS."""
    file = repository.file("vocab.json")
    vocabulary = json.loads(read_text(file)) if file else {}
    return sorted(name for name, tokens in vocabulary.items() if isinstance(tokens, dict))


def read(repository: Repository, config: Any, origin: Origin) -> Origin:
    name = repository.name
    size = config.vocab_size
    if not repository.file("vocab.json"):
        log.warning("%s has no vocab.json, so its outputs have numbers and no names", name)
        return replace(origin, blank=config.pad_token_id)
    choice = {"target_lang": repository.language} if repository.language else {}
    tokenizer = transformers_library().Wav2Vec2CTCTokenizer.from_pretrained(name, **choice)
    stated = repository.tokenizer_fields()
    # Added tokens have the numbers of MMS's default language, so the vocabulary itself comes last.
    token_of = {number: token for token, number in (*tokenizer.get_vocab().items(), *tokenizer.encoder.items())}
    blank = tokenizer.encoder.get(tokenizer.pad_token, tokenizer.pad_token_id)
    if token_of.get(config.pad_token_id) == "<s>":  # fairseq's blank, which its tokenizer does not pad with
        blank = config.pad_token_id
    return replace(
        origin,
        tokens=tuple(token_of.get(number, f"<unused{number}>") for number in range(size)),
        blank=blank if blank in range(size) else config.pad_token_id,
        word_delimiter=tokenizer.word_delimiter_token,
        unknown=tokenizer.unk_token,
        is_lower_case=tokenizer.do_lower_case,
        has_phones="Phoneme" in stated.get("tokenizer_class", ""),
        language=repository.language or UNSET,
    )


def units_of(origin: Origin) -> Units | None:
    if not origin.tokens:
        return None
    tokens = [token for row, token in enumerate(origin.tokens) if row != origin.blank]
    if origin.has_phones:
        return Units("phone", tuple(tokens))
    symbols = (" " if token == origin.word_delimiter else token for token in tokens)
    return Units("char", tuple(map(str.lower, symbols) if origin.is_lower_case else symbols))


def with_units(origin: Origin, units: Units | None) -> Origin:
    """Describe the vocabulary of a new output layer. A token that starts a word carries its space."""
    if units is None:
        log.warning("the model's outputs have no names, so no tokenizer is written")
        return Origin(origin.config)
    if units.kind == "phone":
        return Origin(origin.config, ("<pad>", *units.symbols), unknown="<unk>", has_phones=True)
    delimiter = next(mark for mark in ("|", "<space>") if mark not in units.symbols)
    if units.kind == "char":
        tokens = [delimiter if symbol == " " else symbol for symbol in units.symbols]
    else:
        log.warning("the tokenizer will decode the model's %s units, but cannot spell text in them", units.kind)
        tokens = [symbol.replace(WORD_MARK, " ") if units.kind == "bpe" else f" {symbol}" for symbol in units.symbols]
    return Origin(origin.config, ("<pad>", *tokens), word_delimiter=delimiter, unknown="<unk>")


def write(origin: Origin, folder: Path) -> None:
    library = transformers_library()
    vocabulary = folder / "vocab.json"
    vocabulary.write_text(json.dumps({token: number for number, token in enumerate(origin.tokens)}))
    marks = {
        "pad_token": origin.tokens[origin.blank],
        "unk_token": origin.unknown,
        "bos_token": "<s>" if "<s>" in origin.tokens else None,
        "eos_token": "</s>" if "</s>" in origin.tokens else None,
    }
    if origin.has_phones:
        tokenizer = library.Wav2Vec2PhonemeCTCTokenizer(str(vocabulary), do_phonemize=False, **marks)
    else:
        spelling = {"word_delimiter_token": origin.word_delimiter, "do_lower_case": origin.is_lower_case}
        tokenizer = library.Wav2Vec2CTCTokenizer(str(vocabulary), **spelling, **marks)
    tokenizer.save_pretrained(folder)
