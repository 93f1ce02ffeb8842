"""The supervision on disk, joined by key and checked against the scores and against itself.

What makes one utterance unusable is a Skip. What shows that the set-up is wrong is an error.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from seqtrain.data.aligned_lattice import AlignedLattice
from seqtrain.fsa.graph import Graph
from seqtrain.graphs.lexicon import Lexicon, read_lexicon
from seqtrain.graphs.units import UnitKind, Units
from seqtrain.kaldi.codec import Codec
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.fsts import FST, read_graph, to_graph
from seqtrain.kaldi.lattices import LATTICE, to_lattice
from seqtrain.kaldi.sequences import INT_VECTOR
from seqtrain.kaldi.tables import Table
from seqtrain.kaldi.transitions import MAX_PDFS, TransitionModel, read_transition_model
from seqtrain.util.arrays import Ints, checksum
from seqtrain.util.errors import InputError, Skip, check_shared_key, examples, located
from seqtrain.util.settings import Count, Settings, Share
from seqtrain.util.tally import MAX_SKIPPED

T = TypeVar("T")

_TABLES: dict[str, Codec[Any]] = {
    "labels": INT_VECTOR,
    "alignments": INT_VECTOR,
    "lattices": LATTICE,
    "num_graphs": FST,
}
PATH_OPTIONS = (*_TABLES, "lexicon", "transition_model", "den_graph", "normalization_graph")
FILE_OPTIONS = (*PATH_OPTIONS, "units")
_MAX_IMPOSSIBLE_STAYS = 0.02


class SupervisionSettings(Settings, frozen=True):
    criterion: str | None = None
    labels: str | None = None
    units: UnitKind | None = None
    lexicon: str | None = None
    alignments: str | None = None
    transition_model: str | None = None
    lattices: str | None = None
    den_graph: str | None = None
    num_graphs: str | None = None
    normalization_graph: str | None = None
    num_outputs: Count | None = None
    max_skipped: Share = MAX_SKIPPED
    max_dropped: Share = 0.5


@dataclass(frozen=True)
class Outputs:
    """The columns of scores or of a model that exist already."""

    count: int
    origin: str
    units: Units | None = None
    pdf_of_id: Ints | None = None


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


class Sources:
    """Plug-ins may use `num_outputs`, `alignment` and `labels`."""

    def __init__(self, settings: SupervisionSettings, outputs: Outputs | None = None, data: Iterable[DataDir] = ()):
        self.settings = settings
        self._outputs = outputs
        self._data = list(data)
        self._tables: dict[str, Table[Any]] = {}
        self.evidence = np.zeros((2, 2), np.int64)  # for the last two checks; ranks add theirs up
        self._stays, self._matches = self.evidence  # each is faulty, and all
        self.checksums: Counter[str] | None = None  # where set, each entry that is read adds to its table's

    def require(self, option: str) -> str:
        if (value := getattr(self.settings, option)) is None:
            raise InputError(f"--criterion {self.settings.criterion} needs {flag(option)}")
        return value

    def table(self, option: str) -> Table[Any]:
        if option not in self._tables:
            self._tables[option] = Table(self.require(option), _TABLES[option])
        return self._tables[option]

    @cached_property
    def transitions(self) -> TransitionModel | None:
        name = self.settings.transition_model
        outputs = self._outputs
        if name is None:
            return None
        model = read_transition_model(name)
        if outputs and outputs.count != model.num_pdfs:
            raise InputError(f"{name} has {model.num_pdfs} pdfs, but {outputs.origin} has {outputs.count} columns")
        if outputs and outputs.pdf_of_id is not None and not np.array_equal(outputs.pdf_of_id, model.pdf):
            raise InputError(f"{name} is not the transition model that {outputs.origin} was trained with")
        return model

    @cached_property
    def denominator(self) -> Graph:
        return read_graph(self.require("den_graph"))

    @cached_property
    def normalization(self) -> Graph | None:
        return read_graph(name) if (name := self.settings.normalization_graph) else None

    def file_checksums(self) -> dict[str, int]:
        files: dict[str, object] = {
            "transition_model": self.transitions,
            "normalization_graph": self.normalization,
            "units": self.units,
        }
        files["den_graph"] = self.denominator if self.settings.den_graph else None
        return {option: checksum(value) for option, value in files.items() if value}

    def _noted(self, name: str, key: str, value: T) -> T:
        if self.checksums is not None:
            self.checksums[name] += checksum([key, value])
        return value

    @cached_property
    def num_outputs(self) -> int:
        """The number of columns of the scores."""
        settings = self.settings
        outputs = self._outputs
        found = outputs.count if outputs else self.transitions.num_pdfs if self.transitions else None
        if self.units and outputs is None:
            found = len(self.units.symbols) + 1
        if found and settings.num_outputs not in (None, found):
            raise InputError(f"--num-outputs is {settings.num_outputs}, but there are {found}")
        count = found or settings.num_outputs or self._highest_id() + 1
        if not 1 < count <= MAX_PDFS:
            raise InputError(f"the supervision asks for {count:,} outputs; 2 to {MAX_PDFS:,} are possible")
        return count

    def _highest_id(self) -> int:
        if self.settings.den_graph:
            return self.denominator.max_label - 1
        if not (self.settings.alignments or self.settings.labels):
            raise InputError("the supervision does not say how many outputs there are; give --num-outputs")
        table = self.table("alignments" if self.settings.alignments else "labels")
        return max((int(ids.max(initial=0)) for ids in map(table.get, table.keys()) if ids is not None), default=0)

    @cached_property
    def _lexicon(self) -> Lexicon | None:
        return read_lexicon(self.settings.lexicon) if self.settings.lexicon else None

    @cached_property
    def _text(self) -> Mapping[str, list[str]]:
        text: dict[str, list[str]] = {}
        for data in self._data:
            for key, words in data.text.items():
                if text.setdefault(key, words) != words:
                    raise InputError(f"{data}: {key} has another transcript in {self._data[0]}")
        return text

    @cached_property
    def units(self) -> Units | None:
        """What the outputs stand for, if they come from transcripts."""
        settings = self.settings
        outputs = self._outputs
        kind = settings.units or ("phone" if settings.lexicon else None)
        if settings.labels and kind:
            raise InputError("give either --labels, or --units and --lexicon for the directory's text")
        if settings.lexicon and kind != "phone":
            raise InputError(f"--lexicon goes with --units phone, not {kind}")
        if outputs is not None:
            if kind and (outputs.units is None or outputs.units.kind != kind):
                has = f"{outputs.units.kind} units" if outputs.units else "no units; give --labels"
                raise InputError(f"--units is {kind}, but {outputs.origin} has {has}")
            return outputs.units
        numbered = settings.labels or settings.alignments or settings.den_graph or settings.num_outputs
        if not self._data or (numbered and not kind):
            return None
        return Units.collect(kind or "char", self._text.values(), self._lexicon)

    def _entry(self, option: str, noun: str, key: str) -> Any:
        table = self.table(option)
        value = self._noted(option, key, table.get(key))
        return Skip(f"no {noun}", f"{table.name} has {examples(table.keys())}") if value is None else value

    def _check_ids(self, option: str, key: str, noun: str, ids: Ints, low: int, high: int, why: str) -> None:
        if len(ids) and not low <= ids.min() <= ids.max() <= high:
            wrong = ids.max() if ids.max() > high else ids.min()
            raise InputError(f"{self.table(option).name}: {key}: {noun} {wrong} is outside {low}..{high}: {why}")

    def _check_transition_ids(self, option: str, key: str, ids: Ints, low: int = 1) -> TransitionModel:
        name = self.require("transition_model")
        model = self.transitions
        assert model is not None
        why = f"{name} has {model.num_ids} transition-ids. Were these made with another model, or are they pdf-ids?"
        self._check_ids(option, key, "transition-id", ids, low, model.num_ids, why)
        return model

    def labels(self, key: str) -> Ints | Skip:
        """From `--labels`, or from the directory's text. They lie in 1..num_outputs - 1, since 0 is blank."""
        if self.settings.labels or self.units is None:
            labels = self._entry("labels", "labels", key)
            if not isinstance(labels, Skip):
                why = f"there are {self.num_outputs} columns, and 0 is blank"
                self._check_ids("labels", key, "label", labels, 1, self.num_outputs - 1, why)
            return labels
        if key not in self._text:
            return Skip("no transcript", f"text has {examples(self._text)}")
        return self._noted("text", key, self.units.encode(self._text[key], self._lexicon))

    def alignment(self, key: str, num_frames: int) -> Ints | Skip:
        """The column of each frame, from `--alignments`, through `--transition-model` if that is given."""
        ids = self._aligned_ids(key, num_frames)
        return ids if isinstance(ids, Skip) or self.transitions is None else self.transitions.pdf[ids]

    def _aligned_ids(self, key: str, num_frames: int) -> Ints | Skip:
        ids = self._entry("alignments", "alignment", key)
        if isinstance(ids, Skip):
            return ids
        if self.transitions is None:
            why = f"there are {self.num_outputs} columns. Transition-ids need --transition-model"
            self._check_ids("alignments", key, "pdf", ids, 0, self.num_outputs - 1, why)
        else:
            self._stays += self._check_transition_ids("alignments", key, ids).count_impossible_stays(ids)
        return _wrong_length("alignment", len(ids), num_frames) or ids

    def aligned_lattice(self, key: str, num_frames: int) -> AlignedLattice | Skip:
        if isinstance(reference := self._aligned_ids(key, num_frames), Skip):
            return reference
        if isinstance(arcs := self._entry("lattices", "lattice", key), Skip):
            return arcs
        pdf = self._check_transition_ids("lattices", key, arcs.strings).pdf
        if isinstance(lattice := to_lattice(arcs), Skip):
            return lattice
        if skip := _wrong_length("lattice", lattice.num_frames, num_frames):
            return skip
        aligned = AlignedLattice.of(lattice, reference, pdf)
        self._matches += int(np.count_nonzero(aligned.unmatched)), num_frames
        return aligned

    def training_graph(self, key: str) -> Graph | Skip:
        if isinstance(arcs := self._entry("num_graphs", "numerator graph", key), Skip):
            return arcs
        if self.transitions is None:
            why = f"there are {self.num_outputs} columns. Transition-ids need --transition-model"
            self._check_ids("num_graphs", key, "label", arcs.input, 0, self.num_outputs, why)
        else:
            self._check_transition_ids("num_graphs", key, arcs.input, low=0)
        with located(self.table("num_graphs").name, key):
            return to_graph(arcs)

    def check_keys(self, keys: Collection[str], origin: object) -> None:
        """Refuse at once when a table is of another corpus."""
        tables = [self.table(option) for option in _TABLES if getattr(self.settings, option)]
        for table in tables:
            if keys:
                check_shared_key(origin, keys, table.name, table.keys())

    def check_lattices_match(self) -> None:
        """Of all that has been read so far."""
        unmatched, frames = self._matches
        limit = self.settings.max_dropped
        if unmatched > limit * frames:
            raise InputError(
                f"at {unmatched} of {frames} frames ({unmatched / frames:.0%}), the pdf of "
                f"{self.table('alignments').name} is on no arc of {self.table('lattices').name}, so MMI would drop "
                f"them. Are the two from different trees? The limit is {limit:.0%} (--max-dropped)"
            )

    def check_alignments_are_paths(self) -> None:
        """Of all that has been read so far. It catches a wrong transition model that has enough ids."""
        impossible, stays = self._stays
        if impossible > _MAX_IMPOSSIBLE_STAYS * stays:
            raise InputError(
                f"{self.table('alignments').name} does not follow the HMMs of {self.settings.transition_model}: "
                f"{impossible} of {stays} states end with no transition. Was it made with another model?"
            )


def _wrong_length(noun: str, length: int, num_frames: int) -> Skip | None:
    if length == num_frames:
        return None
    short, long = sorted((length, num_frames))
    factor = next((factor for factor in range(2, 7) if abs(long / factor - short) < 1), None)
    hint = f"; they differ by a frame subsampling factor of {factor}, see --subsampling" if factor else ""
    return Skip("wrong length", f"the {noun} has {length} frames and the scores have {num_frames}{hint}")
