"""Pronunciations from espeak-ng, whose library the wheel `espeakng-loader` brings. espeak-ng is under the GPL."""

import ctypes
import os
import re
from functools import cache

from seqtrain.util.errors import InputError
from seqtrain.util.extras import from_extra
from seqtrain.util.text import normalised

# From its speak_lib.h.
_NO_AUDIO = 2
_DO_NOT_EXIT = 0x8000
_UTF8 = 1
_IPA_WITH_SEPARATOR = 0x02 | ord("|") << 8

_NO_PHONE = re.compile(r"\([^()]*\)|[\u02c8\u02cc_\-]")  # a switch of language, stress, and pauses
_LANGUAGE = re.compile(r"[a-z]{2,3}(-[a-z0-9]+)*")
_LONGEST_WEAK_WORD = 4  # letters
_FOLLOWING_WORDS = "dada", "ada"  # one that starts with a consonant, and one with a vowel
_LONGEST_WORD = 100


class _Voice(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("languages", ctypes.c_char_p), ("others", ctypes.c_char * 32))


@cache
def _library() -> ctypes.CDLL:
    loader = from_extra("espeak", "espeakng_loader")
    library = ctypes.CDLL(loader.get_library_path())
    library.espeak_TextToPhonemes.restype = ctypes.c_char_p
    if library.espeak_Initialize(_NO_AUDIO, 0, os.fsencode(loader.get_data_path()), _DO_NOT_EXIT) <= 0:
        raise InputError(f"espeak-ng cannot read its data in {loader.get_data_path()}")
    return library


class Espeak:
    """The library speaks one language at a time, that of the newest of these."""

    def __init__(self, language: str) -> None:
        code = language.lower().replace("_", "-")
        voice = _Voice(languages=code.encode(errors="replace"))
        if not _LANGUAGE.fullmatch(code) or _library().espeak_SetVoiceByProperties(ctypes.byref(voice)):
            raise InputError(f"--language {language}: espeak-ng has no such language; its codes are like en-us and de")

    def __call__(self, word: str) -> list[tuple[str, ...]]:
        """Pronounce a word by itself. A short one may also have a weak form, which it takes before another word."""
        if len(word) > _LONGEST_WORD:
            return []
        text = word.lower()  # capitals might be read one by one
        alone = _spoken_words(text)
        variants = [tuple(phone for part in alone for phone in part)]
        if len(word) <= _LONGEST_WEAK_WORD and len(alone) == 1:
            pairs = (_spoken_words(f"{text} {following}") for following in _FOLLOWING_WORDS)
            variants += [pair[0] for pair in pairs if len(pair) == 2]
        return list(dict.fromkeys(filter(None, variants)))


def _spoken_words(text: str) -> list[tuple[str, ...]]:
    rest = ctypes.c_char_p(text.encode(errors="replace"))
    clauses = []
    while rest.value:
        clauses.append(_library().espeak_TextToPhonemes(ctypes.byref(rest), _UTF8, _IPA_WITH_SEPARATOR) or b"")
    spoken = normalised(_NO_PHONE.sub("", b" ".join(clauses).decode(errors="ignore")))
    return [phones for word in spoken.split() if (phones := tuple(filter(None, word.split("|"))))]
