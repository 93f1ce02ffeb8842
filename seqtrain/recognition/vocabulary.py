"""The words that an alignment can pronounce: those of a lexicon, and those that the model's own units can spell."""

from seqtrain.graphs.lang import Lang
from seqtrain.graphs.lexicon import Lexicon
from seqtrain.graphs.phone_set import PhoneSet
from seqtrain.graphs.units import Units
from seqtrain.util.errors import InputError


class Vocabulary:
    def __init__(self, lang: Lang | None, units: Units | None) -> None:
        self._lang = lang
        self._units = units if units and units.kind != "phone" else None
        self._spelled: Lexicon = {}
        if lang is None and self._units is None:
            raise InputError("it cannot spell words, so it needs --graph with a folder of `seqtrain lang` or `graph`")

    def known_as(self, spelling: str) -> str | None:
        lang = self._lang
        if lang and spelling in lang.spellings and lang.spellings[spelling] != lang.unknown:
            return lang.spellings[spelling]
        pieces = self._units.spell(spelling) if self._units and spelling else None
        if pieces and lang:
            pieces = lang.phone_set.own(pieces)
        if pieces:
            self._spelled[spelling] = [pieces]
        return spelling if pieces else None

    def lang(self) -> Lang:
        """Give a lang directory that has every word that `known_as` has given."""
        if self._lang:
            return self._lang.with_words(self._spelled)
        assert self._units is not None
        return Lang.of(PhoneSet.of_units(self._units), self._spelled)
