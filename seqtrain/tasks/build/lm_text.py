"""The text of a build's language model: the training transcripts, and the user's own text in the same form."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from seqtrain.corpora.text_form import TextForm
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.transcripts import lines_of, without_marks
from seqtrain.tasks.build.inputs import BuildInputs
from seqtrain.tasks.build.stages import Places
from seqtrain.util.outputs import whole_file
from seqtrain.util.text import usual_case

log = logging.getLogger(__name__)

_TELLING_WORDS = 5  # a shorter sentence may be in both by chance


def write_lm_text(inputs: BuildInputs, places: Places) -> None:
    source = inputs.options.lm_text
    form = replace(inputs.form, case=inputs.form.case or usual_case(inputs.words), strips_punctuation=True)
    with whole_file(places.lm_text) as file:
        for words in _in_form(DataDir(places.train).text.values(), form):
            file.write(f"{' '.join(words)}\n".encode())
        if source:
            vocabulary = set[str]()
            given = _in_form((without_marks(line.split()) for _, line in lines_of(source)), form)
            for words in _unheard(given, _in_form(DataDir(places.held_out).text.values(), form), source):
                vocabulary.update(words)
                file.write(f"{' '.join(words)}\n".encode())
            inputs.check_shares_words(source, sorted(vocabulary))


def _in_form(sentences: Iterable[list[str]], form: TextForm) -> Iterator[list[str]]:
    @cache
    def words_in(token: str) -> list[str]:
        return form(token).split()

    for tokens in sentences:
        if words := [word for token in tokens for word in words_in(token)]:
            yield words


def _unheard(sentences: Iterable[list[str]], held_out: Iterable[list[str]], source: Path) -> Iterator[list[str]]:
    """Leave out the lines that end in a held-out transcript, with or without a key. They would flatter the verdict."""
    by_ending: dict[tuple[str, ...], list[list[str]]] = {}
    for words in held_out:
        if len(words) >= _TELLING_WORDS:
            by_ending.setdefault(tuple(words[-_TELLING_WORDS:]), []).append(words)
    left_out = 0
    for words in sentences:
        if any(words[-len(each) :] == each for each in by_ending.get(tuple(words[-_TELLING_WORDS:]), ())):
            left_out += 1
        else:
            yield words
    if left_out:
        log.info("%d lines of %s are transcripts of the held-out speech, and are left out", left_out, source)
