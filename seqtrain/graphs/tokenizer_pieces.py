"""The word pieces of a pretrained model, which the library `tokenizers` applies."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from seqtrain.graphs.word_pieces import WORD_MARK, WordPieces
from seqtrain.util.errors import InputError
from seqtrain.util.extras import from_extra
from seqtrain.util.text import with_plain_apostrophes, words_of


@dataclass(frozen=True)
class TokenizerPieces(WordPieces):
    """The symbols are all its tokens but the blank, in their order."""

    model: bytes = field(repr=False)  # tokenizer.json

    @classmethod
    def of_tokenizer(cls, text: str, count: int, blank: int) -> "TokenizerPieces":
        tokenizer = _open(text)
        tokens = (tokenizer.id_to_token(number) or f"<unused{number}>" for number in range(count) if number != blank)
        return cls("bpe", tuple(tokens), text.encode())

    @cached_property
    def tokenizer(self) -> Any:
        return _open(self.model.decode())

    @cached_property
    def _marks(self) -> frozenset[str]:
        """The tokens that stand for no text, such as that of an unknown letter."""
        added = self.tokenizer.get_added_tokens_decoder().values()
        return frozenset(token.content for token in added if token.special or token.content.startswith("<|"))

    def spell(self, word: str) -> tuple[str, ...] | None:
        """A model that knows only one case gets the word in that."""
        for spelling in word, with_plain_apostrophes(word), word.lower(), word.upper():
            pieces = self.tokenizer.encode(spelling, add_special_tokens=False).ids
            tokens = list(map(self.tokenizer.id_to_token, pieces))
            if tokens and self._marks.isdisjoint(tokens):
                return self.own(tokens)
        return None

    def text_of(self, label: int) -> str:
        symbol = self.symbols[label - 1]
        return "" if symbol in self._marks else symbol.replace(WORD_MARK, " ")

    def decode(self, labels: Iterable[int]) -> list[str]:
        return words_of("".join(map(self.text_of, labels)))


def _open(text: str) -> Any:
    library = from_extra("hf", "tokenizers")
    try:
        return library.Tokenizer.from_str(text)
    except Exception as error:  # it raises no narrower kind
        raise InputError(f"its tokenizer is damaged: {error}") from None
