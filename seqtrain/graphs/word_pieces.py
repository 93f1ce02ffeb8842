"""Word pieces as a CTC model's units. sentencepiece learns and applies them."""

import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from seqtrain.graphs.lexicon import Lexicon
from seqtrain.graphs.units import Units
from seqtrain.util.arrays import Ints
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.extras import from_extra
from seqtrain.util.text import words_of

if TYPE_CHECKING:
    from sentencepiece import SentencePieceProcessor

USUAL_COUNT = 500
WORD_MARK = "\u2581"


@dataclass(frozen=True)
class WordPieces(Units):
    """The symbols are the model's pieces, without its marks for control and for unknown text."""

    model: bytes = field(repr=False)  # sentencepiece's file

    @classmethod
    def of(cls, model: bytes) -> "WordPieces":
        processor = _open(model)
        is_mark = processor.is_control, processor.is_unknown, processor.is_unused
        pieces = [i for i in range(processor.get_piece_size()) if not any(test(i) for test in is_mark)]
        units = cls("bpe", tuple(map(processor.id_to_piece, pieces)), model)
        word = next((text for i in reversed(pieces) if (text := processor.decode([i]).strip()).isalnum()), "")
        if len(words_of(processor.decode(2 * processor.encode(word)))) != 2:
            raise InputError("its pieces do not mark where words start or end")
        return units

    @classmethod
    def learn(cls, transcripts: Iterable[list[str]], count: int) -> "WordPieces":
        """Learn byte-pair encoding, which leaves the text as it is. A small text gives fewer than `count` pieces."""
        lines = [" ".join(words) for words in transcripts if words]
        if not lines:
            raise InputError("the transcripts hold no words")
        if count < (characters := len(set(" ").union(*lines))):
            raise InputError(f"--num-pieces is {count}, but the transcripts have {characters} characters")
        model = io.BytesIO()
        from_extra("prep", "sentencepiece").SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            model_type="bpe",
            vocab_size=count + 1,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            max_sentence_length=1 << 30,
            unk_piece="<no piece>",  # transcripts may have <unk> as a word
            bos_id=-1,
            eos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
        return cls.of(model.getvalue())

    @cached_property
    def _processor(self) -> "SentencePieceProcessor":
        return _open(self.model)

    def spell(self, word: str) -> tuple[str, ...] | None:
        return self.own(self._processor.id_to_piece(self._processor.encode(word))) or None

    def encode(self, words: list[str], lexicon: Lexicon | None) -> Ints | Skip:
        """Spell each word by itself, as a graph does."""
        labels: list[int] = []
        for word in words:
            if not (pieces := self.spell(word)):
                return Skip("word that the pieces cannot spell", word)
            labels += (self._ids[piece] for piece in pieces)
        return np.array(labels, np.int32)

    def text_of(self, label: int) -> str:
        return self.symbols[label - 1].replace(WORD_MARK, " ")

    def decode(self, labels: Iterable[int]) -> list[str]:
        return words_of(self._processor.decode_pieces([self.symbols[label - 1] for label in labels]) or "")


def _open(model: bytes) -> "SentencePieceProcessor":
    processor = from_extra("prep", "sentencepiece").SentencePieceProcessor()
    try:
        processor.load_from_serialized_proto(model)
    except RuntimeError:
        raise InputError("not a sentencepiece model, or a damaged one") from None
    return processor
