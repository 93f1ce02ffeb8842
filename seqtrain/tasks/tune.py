"""`seqtrain tune`: the weights of a search that make the fewest word errors on held-out data."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from stat import S_IWUSR
from typing import Any, NamedTuple

from seqtrain.decoding.error_rate import word_errors
from seqtrain.engines.loading import ModelToRun
from seqtrain.features.losses import check_skips
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.model.model_file import load_model, save_model
from seqtrain.model.names import is_of_transformers, model_path
from seqtrain.model.tuning import FILES, WEIGHTS, Tuning
from seqtrain.runtime.threads import map_in_order
from seqtrain.search.options import SearchOptions
from seqtrain.tasks.decode import Scoring, scoring
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip, examples, flag, located
from seqtrain.util.guard import WORKING
from seqtrain.util.row_file import RowFile
from seqtrain.util.tally import Tally
from seqtrain.util.text import plain_words

log = logging.getLogger(__name__)

_SCALE_STEP = 1.25  # a factor
_PENALTY_STEP = 1.0
_MOST_STEPS = 12  # from the start, for each weight

Weights = Mapping[str, float]
_Place = tuple[int, ...]  # the steps that each free weight has taken


class Tuned(NamedTuple):
    weights: Weights
    errors: int
    words: int

    def __str__(self) -> str:
        return _as_flags(self.weights)


def _as_flags(weights: Weights) -> str:
    return " ".join(f"{flag(name)} {value:g}" for name, value in weights.items())


def tune(
    to_run: ModelToRun,
    data_dir: Path,
    given: SearchOptions,
    candidates: Mapping[str, Sequence[float]] | None = None,
    scores: str | None = None,
    stores: bool = True,
) -> Tuned:
    """A weight that is given stays. With `candidates`, by weight, all their combinations are tried, and no others."""
    if given.grammar:
        raise InputError("a search with --grammar has no weights to tune")
    data = DataDir(data_dir)
    references = {key: plain_words(words) for key, words in data.text.items()}
    if stores:
        _check_can_be_stored(given, to_run.path)
    tally = Tally()
    with scoring(to_run, data_dir, given, tally, scores=scores) as opened:
        start = _starting_weights(opened)
        with closing(_Trials(opened, references, tally, to_run.threads)) as trials:
            check_skips(tally, data)
            if candidates:
                best = min(_combinations(start, candidates), key=trials.errors)
            else:
                best = _descend(start, [name for name in start if not given.given(name)], trials.errors)
            tuned = Tuned(best, trials.errors(best), trials.words)
    if tuned.errors >= tuned.words:
        log.warning("no weights get any of %s right. Are its transcripts in the words of this search?", data)
    if stores:
        _store(to_run.path, _weighted(opened.options, best))
    ending = f"; stored in {model_path(to_run.path)}" if stores else ""
    log.info("the best weights make %d errors in %d words%s", tuned.errors, tuned.words, ending)
    return tuned


def _weighted(options: SearchOptions, weights: Mapping[str, Any]) -> SearchOptions:
    return replace(options, **weights)


def _starting_weights(opened: Scoring) -> Weights:
    """Give the weights that this search has now."""
    chosen: dict[str, Any] = opened.options.given(*WEIGHTS)
    return opened.searches.usual_weights() | chosen


class _Trials:
    """The scorer runs once, and its scores wait in a temporary file for each search."""

    def __init__(self, opened: Scoring, references: Mapping[str, list[str]], tally: Tally, threads: int) -> None:
        self._opened = opened
        self._references = references
        self._threads = threads
        self._scores = RowFile(opened.model.outputs.columns)
        self._rows: dict[str, slice] = {}
        self._errors: dict[tuple[float, ...], int] = {}
        for key, scores in opened.scores:
            if key not in references:
                tally.skip(key, Skip("no transcript", f"text has {examples(references)}"))
                continue
            tally.count(key)
            self._rows[key] = slice(len(self._scores), len(self._scores) + len(scores))
            self._scores.append(scores)
        self.words = sum(len(references[key]) for key in self._rows)

    def errors(self, weights: Weights) -> int:
        values = tuple(weights.values())
        if values not in self._errors:
            self._errors[values] = self._count(weights)
            log.info("%s: %d errors", _as_flags(weights), self._errors[values])
        return self._errors[values]

    def close(self) -> None:
        self._scores.close()

    def _count(self, weights: Weights) -> int:
        search = self._opened.searches.open(weights)

        def count(entry: tuple[str, Floats]) -> int:
            key, scores = entry
            with located(key):
                found = search.best(scores)
            return word_errors(self._references[key], [] if isinstance(found, Skip) else plain_words(found.words))

        entries = ((key, self._scores[rows]) for key, rows in self._rows.items())
        return sum(errors for _, errors in map_in_order(count, entries, self._threads))


def _combinations(start: Weights, candidates: Mapping[str, Sequence[float]]) -> Iterator[Weights]:
    """Of equally good ones the first wins. The insertion penalty changes fastest, and the blank's slowest."""
    names = [name for name in ("blank_penalty", "acoustic_scale", "insertion_penalty") if name in candidates]
    for values in product(*(candidates[name] for name in names)):
        yield {**start, **dict(zip(names, values, strict=True))}


def _descend(start: Weights, free: Sequence[str], errors_of: Callable[[Weights], int]) -> Weights:
    """Move one weight at a time, for as long as that gains. An equal count may be a plateau, so it is looked past."""

    @cache
    def weights_at(place: _Place) -> Weights:
        return {**start, **{name: _moved(name, start[name], steps) for name, steps in zip(free, place, strict=True)}}

    def best_along(place: _Place, axis: int) -> _Place:
        best = place
        for direction in 1, -1:
            for steps in range(place[axis] + direction, direction * (_MOST_STEPS + 1), direction):
                tried = (*place[:axis], steps, *place[axis + 1 :])
                gain = errors_of(weights_at(best)) - errors_of(weights_at(tried))
                if gain > 0:
                    best = tried
                elif gain < 0 or abs(steps - best[axis]) > 2:
                    break
            if best != place:
                break
        return best

    place = (0,) * len(free)
    before = None
    while place != before:
        before = place
        for axis in reversed(range(len(free))):
            place = best_along(place, axis)
    return weights_at(place)


def _moved(name: str, value: float, steps: int) -> float:
    if steps == 0:
        return value
    return float(f"{value * _SCALE_STEP**steps:.2g}") if name == "acoustic_scale" else value + steps * _PENALTY_STEP


def _check_can_be_stored(given: SearchOptions, model: Path) -> None:
    for name, place in given.given(*FILES).items():
        if not (Path(str(place)).is_file() or Path(str(place)).is_dir()):
            raise InputError(f"{flag(name)} {place}: there is no such file or folder for the model to remember")
    if is_of_transformers(model):
        raise InputError(f"{model} cannot hold the weights; make a file of it with `import-hf`, or give --no-store")
    file = model_path(model)
    if file.is_file() and not file.stat().st_mode & S_IWUSR:
        raise InputError(f"{file} is read-only; copy it, or give --no-store")


def _store(model: Path, options: SearchOptions) -> None:
    """Rewrite the model with all that it had, so nothing is lost."""
    fields: dict[str, Any] = options.given(*Tuning.__struct_fields__)
    fields |= {name: str(Path(fields[name]).resolve()) for name in FILES if name in fields}
    file = model_path(model).resolve()
    save_model(replace(load_model(file), tuning=Tuning(**fields)), file, WORKING)


def forget_tuning(model: Path) -> None:
    if (stored := load_model(model)).tuning:
        save_model(replace(stored, tuning=None), model_path(model).resolve(), WORKING)
