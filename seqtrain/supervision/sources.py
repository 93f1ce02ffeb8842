"""One utterance's supervision, looked up by key and checked against the scores.

What makes one utterance unusable is a Skip. What shows that the set-up is wrong is an error.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from seqtrain.fsa.graph import Graph
from seqtrain.fsa.graph_sum import check_trellis, has_path
from seqtrain.graphs.lang import DENOMINATOR_GRAPH, TRANSITION_MODEL, Lang, phone_set_beside
from seqtrain.graphs.phone_set import PhoneSet
from seqtrain.graphs.units import Units
from seqtrain.kaldi.arc_list import ArcList
from seqtrain.kaldi.codec import Codec
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.fsts import FST, read_graph, to_graph
from seqtrain.kaldi.lattices import LATTICE, to_lattice
from seqtrain.kaldi.sequences import INT_VECTOR
from seqtrain.kaldi.tables import Table
from seqtrain.kaldi.transitions import MAX_PDFS, TransitionModel, read_transition_model
from seqtrain.supervision.aligned_lattice import AlignedLattice
from seqtrain.supervision.options import TABLE_OPTIONS
from seqtrain.supervision.outputs import OtherOutputs, Outputs
from seqtrain.supervision.search_space import SearchSpace, Transcript
from seqtrain.supervision.settings import SupervisionSettings
from seqtrain.supervision.tables import KeyedTable, MemoryTable, as_arcs, as_ids
from seqtrain.supervision.transcripts import Transcripts, check_not_empty
from seqtrain.util.arrays import Ints
from seqtrain.util.checksums import checksum
from seqtrain.util.errors import InputError, Skip, examples, flag, located
from seqtrain.util.settings import convert

T = TypeVar("T")

_SUBSAMPLING_FACTORS = range(2, 7)
_IN_GRAPH_FOLDER = {"transition_model": TRANSITION_MODEL, "den_graph": DENOMINATOR_GRAPH}


@dataclass
class Evidence:
    """Counts over all that has been read, from which `checks.py` tells a wrong set-up."""

    stays: int = 0  # in one state of an alignment
    impossible_stays: int = 0
    lattice_frames: int = 0
    unmatched_frames: int = 0  # where no arc of the lattice has the aligned pdf


class Sources:
    """Plug-ins may use `num_outputs`, `alignment` and `labels`.

    `in_memory` holds, by option, what stands in for the files that `settings` would name. `blank` is the blank of the
    given labels, which are numbered anew so that it comes first.
    """

    def __init__(
        self,
        settings: SupervisionSettings,
        outputs: Outputs | None = None,
        data: Iterable[DataDir] = (),
        in_memory: Mapping[str, object] | None = None,
        blank: int = 0,
    ) -> None:
        self.settings = settings
        self.evidence = Evidence()
        self.checksums: Counter[str] | None = None  # where set, each entry that is read adds to its table's
        self.outputs = outputs
        self.spellings: dict[str, list[str]] = {}  # by key: a transcript in the style that `labels` is to have
        self._blank = blank
        self._in_memory = in_memory or {}
        text = self._in_memory.get("text")
        self._transcripts = Transcripts(settings, outputs, data, text if isinstance(text, Mapping) else None)
        for option in "alignments", "lattices":
            if settings.graph and getattr(settings, option):
                raise InputError(f"give either --graph, to align and search on the fly, or {flag(option)}")
        if settings.text and not (settings.graph or self.units):
            raise InputError("--text needs --graph, or a model whose units spell it")

    @classmethod
    def of(cls, num_outputs: int, blank: int = 0, **options: object) -> "Sources":
        """Build from the fields of `SupervisionSettings`, each a file's name or else its contents in memory.

        A table is then a mapping by key, a graph a `Graph`, and a transition model a `TransitionModel`.
        """
        in_memory = {
            name: value for name, value in options.items() if isinstance(value, Mapping | Graph | TransitionModel)
        }
        names = {name: f"the given {name}" for name in in_memory}
        settings = convert({**options, **names, "num_outputs": num_outputs}, SupervisionSettings)
        return cls(settings, Outputs(num_outputs, has_blank=True, origin="num_outputs"), (), in_memory, blank)

    def require(self, option: str) -> str:
        """Return an option's value, which the criterion cannot do without."""
        value = self._file(option)
        if value is None:
            raise InputError(f"--criterion {self.settings.criterion} needs {flag(option)}")
        return value

    def _file(self, option: str) -> str | None:
        """Name an option's file. The folder of `--graph` stands in for some that are not given."""
        given = getattr(self.settings, option)
        if given is None and self.settings.graph and option in _IN_GRAPH_FOLDER:
            return str(self.search_space.folder / _IN_GRAPH_FOLDER[option])
        return given

    # The tables and files, each opened when it is first needed.

    @cached_property
    def labels_table(self) -> KeyedTable[Ints]:
        return self._open_table("labels", INT_VECTOR, as_ids)

    @cached_property
    def alignments_table(self) -> KeyedTable[Ints]:
        return self._open_table("alignments", INT_VECTOR, as_ids)

    @cached_property
    def lattices_table(self) -> KeyedTable[ArcList]:
        return self._open_table("lattices", LATTICE, as_arcs)

    @cached_property
    def num_graphs_table(self) -> KeyedTable[ArcList]:
        return self._open_table("num_graphs", FST, as_arcs)

    def given_tables(self) -> list[KeyedTable[object]]:
        return [getattr(self, f"{option}_table") for option in TABLE_OPTIONS if getattr(self.settings, option)]

    @cached_property
    def transitions(self) -> TransitionModel | None:
        name = self._file("transition_model")
        if name is None:
            return None
        model = self._open_file("transition_model", TransitionModel, read_transition_model)
        if self.outputs:
            check_transition_model(model, name, self.outputs)
        if self.settings.graph and not np.array_equal(model.pdf, self.search_space.lang.topology.pdf_of_id):
            raise InputError(f"{name} is not the transition model of {self.settings.graph}")
        return model

    @cached_property
    def phone_set(self) -> PhoneSet | None:
        name = self._file("transition_model")
        return phone_set_beside(name, self.transitions) if name and self.transitions else None

    @cached_property
    def search_space(self) -> SearchSpace:
        return SearchSpace(Path(self.require("graph")), self._transcripts, self.settings.graph_lm)

    def words_to_search(self) -> SearchSpace | None:
        """Find a lexicon in which validation can search: of `--graph`, of `--lexicon`, or beside the transitions."""
        if self.settings.graph:
            return self.search_space
        if self.units and (lexicon := self._transcripts.lexicon):
            lang = Lang.of(PhoneSet.of_units(self.units), lexicon)
            return SearchSpace(Path(self.require("lexicon")), self._transcripts, False, lang)
        if self.phone_set:
            return SearchSpace(Path(self.require("transition_model")).parent, self._transcripts, False)
        return None

    @property
    def builds_numerators(self) -> bool:
        return self.settings.graph is not None and self.settings.num_graphs is None

    @cached_property
    def denominator(self) -> Graph:
        return self._open_file("den_graph", Graph, read_graph)

    @cached_property
    def normalization(self) -> Graph | None:
        return self._open_file("normalization_graph", Graph, read_graph) if self.settings.normalization_graph else None

    @property
    def units(self) -> Units | None:
        return self._transcripts.units

    @property
    def has_read_words(self) -> bool:
        return "words" in vars(self._transcripts)

    def check_transcripts(self, keys: Collection[str], source: object) -> None:
        """Look for empty ones, if the criteria have read any."""
        if self.has_read_words:
            check_not_empty(self._transcripts.words, keys, source, self.settings.max_skipped)

    def _open_table(self, option: str, codec: Codec[T], convert_value: Callable[[object], T]) -> KeyedTable[T]:
        name = self.require(option)
        values = self._in_memory.get(option)
        if isinstance(values, Mapping):
            return MemoryTable(name, values, convert_value)
        on_disk: Table[T] = Table(name, codec)
        return on_disk

    def _open_file(self, option: str, kind: type[T], read: Callable[[str], T]) -> T:
        contents = self._in_memory.get(option)
        return contents if isinstance(contents, kind) else read(self.require(option))

    def file_checksums(self) -> dict[str, int]:
        """Checksum what is not in a table, by option."""
        files = {
            "transition_model": self.transitions,
            "normalization_graph": self.normalization,
            "units": self.units,
            "den_graph": self.denominator if self.settings.den_graph or "denominator" in vars(self) else None,
            "graph": self.search_space.contents() if self.settings.graph else None,
        }
        return {option: checksum(contents) for option, contents in files.items() if contents}

    # The number of columns.

    @cached_property
    def num_outputs(self) -> int:
        """The number of columns of the scores."""
        stated = self.settings.num_outputs
        known = self._known_outputs()
        if known and stated not in (None, known):
            raise OtherOutputs(f"--num-outputs is {stated}, but there are {known}")
        count = known or stated or self._highest_id() + 1
        if not 1 < count <= MAX_PDFS:
            raise InputError(f"the supervision asks for {count:,} outputs; 2 to {MAX_PDFS:,} are possible")
        return count

    def _known_outputs(self) -> int | None:
        units = self.units  # which also refuses options that contradict each other
        if self.outputs:
            return self.outputs.count
        if units:
            return len(units.symbols) + 1
        return self.transitions.num_pdfs if self.transitions else None

    def _highest_id(self) -> int:
        if self.settings.den_graph:
            return self.denominator.max_label - 1
        if not (self.settings.alignments or self.settings.labels):
            raise InputError("the supervision does not say how many outputs there are; give --num-outputs")
        table = self.alignments_table if self.settings.alignments else self.labels_table
        entries = map(table.get, table.keys())
        return max((int(ids.max(initial=0)) for ids in entries if ids is not None), default=0)

    # One utterance's supervision.

    def labels(self, key: str) -> Ints | Skip:
        """Look up the labels in `--labels`, or spell the directory's text. They lie in 1..V - 1, since 0 is blank."""
        if self.units and not self.settings.labels:
            words = self._transcripts.words
            if key not in words:
                return self._transcripts.absent
            labels = self.units.encode(self.spellings.get(key, words[key]), self._transcripts.lexicon)
            return self._noted("text", key, labels)

        labels = self._entry("labels", self.labels_table, "labels", key)
        if isinstance(labels, Skip):
            return labels
        why = f"there are {self.num_outputs} columns, and {self._blank} is blank"
        columns = self.with_blank_first(labels)
        _check_range(self.labels_table, key, "label", columns, range(1, self.num_outputs), why)
        return columns

    def with_blank_first(self, labels: Ints) -> Ints:
        return np.where(labels == self._blank, 0, labels + ((labels >= 0) & (labels < self._blank)))

    @property
    def transcripts(self) -> Mapping[str, list[str]]:
        return self._transcripts.words

    def words(self, key: str) -> list[str]:
        return self._transcripts.words.get(key, [])

    def alignment(self, key: str, num_frames: int) -> Ints | Skip:
        """Look up each frame's column in `--alignments`, through `--transition-model` if that is given."""
        ids = self._aligned_ids(key, num_frames)
        if isinstance(ids, Skip) or self.transitions is None:
            return ids
        return self.transitions.pdf[ids]

    def aligned_lattice(self, key: str, num_frames: int) -> AlignedLattice | Skip:
        reference = self._aligned_ids(key, num_frames)
        if isinstance(reference, Skip):
            return reference
        arcs = self._entry("lattices", self.lattices_table, "lattice", key)
        if isinstance(arcs, Skip):
            return arcs
        transitions = self._check_transition_ids(self.lattices_table, key, arcs.strings)
        lattice = to_lattice(arcs)
        if isinstance(lattice, Skip):
            return lattice
        if skip := _wrong_length("lattice", lattice.num_frames, num_frames):
            return skip

        aligned = AlignedLattice.of(lattice, reference, transitions.pdf)
        self.evidence.lattice_frames += num_frames
        self.evidence.unmatched_frames += int(np.count_nonzero(aligned.unmatched))
        return aligned

    def transcript(self, key: str, num_frames: int) -> Transcript | Skip:
        """Look up the words in the lexicon of `--graph`."""
        transcript = self._noted("transcripts", key, self.search_space.transcript(key))
        if isinstance(transcript, Skip):
            return transcript
        with located(key):
            check_trellis(num_frames, transcript.graph.num_states)
        if not has_path(transcript.graph, num_frames):
            return Skip("too few frames", f"the words do not fit in {num_frames}")
        return transcript

    def training_graph(self, key: str) -> Graph | Skip:
        if self.builds_numerators:
            transcript = self._noted("transcripts", key, self.search_space.transcript(key))
            return transcript if isinstance(transcript, Skip) else transcript.graph
        table = self.num_graphs_table
        arcs = self._entry("num_graphs", table, "numerator graph", key)
        if isinstance(arcs, Skip):
            return arcs
        if self.transitions is None:
            _check_range(table, key, "label", arcs.input, range(self.num_outputs + 1), self._why_not_pdfs())
        else:
            self._check_transition_ids(table, key, arcs.input, lowest=0)
        with located(table.name, key):
            return to_graph(arcs)

    def _aligned_ids(self, key: str, num_frames: int) -> Ints | Skip:
        table = self.alignments_table
        ids = self._entry("alignments", table, "alignment", key)
        if isinstance(ids, Skip):
            return ids
        if self.transitions is None:
            _check_range(table, key, "pdf", ids, range(self.num_outputs), self._why_not_pdfs())
        else:
            impossible, stays = self._check_transition_ids(table, key, ids).count_impossible_stays(ids)
            self.evidence.impossible_stays += impossible
            self.evidence.stays += stays
        return _wrong_length("alignment", len(ids), num_frames) or ids

    def _entry(self, option: str, table: KeyedTable[T], noun: str, key: str) -> T | Skip:
        value = self._noted(option, key, table.get(key))
        return Skip(f"no {noun}", f"{table.name} has {examples(table.keys())}") if value is None else value

    def _noted(self, name: str, key: str, value: T) -> T:
        if self.checksums is not None:
            self.checksums[name] += checksum([key, value])
        return value

    def _why_not_pdfs(self) -> str:
        return f"there are {self.num_outputs} columns. Transition-ids need --transition-model"

    def _check_transition_ids(self, table: KeyedTable[object], key: str, ids: Ints, lowest: int = 1) -> TransitionModel:
        name = self.require("transition_model")
        model = self.transitions
        assert model is not None
        why = f"{name} has {model.num_ids} transition-ids. Were these made with another model, or are they pdf-ids?"
        _check_range(table, key, "transition-id", ids, range(lowest, model.num_ids + 1), why)
        return model


def check_transition_model(model: TransitionModel, name: str, outputs: Outputs) -> None:
    """Refuse a transition model that is not the one behind these outputs."""
    if (named := outputs.named) and (given := phone_set_beside(name, model)) and given != named:
        try:
            if not np.array_equal(named.pdfs_for(given), model.pdf):
                raise InputError("they are numbered in another way; use `seqtrain lang --model`")
        except InputError as error:
            raise OtherOutputs(f"{name} is not in the phones of {outputs.origin}: {error}") from None
    if outputs.count != model.num_pdfs:
        raise OtherOutputs(f"{name} has {model.num_pdfs} pdfs, but {outputs.origin} has {outputs.count} columns")
    if outputs.pdf_of_id is not None and not np.array_equal(outputs.pdf_of_id, model.pdf):
        raise OtherOutputs(f"{name} is not the transition model that {outputs.origin} was trained with")


def _check_range(table: KeyedTable[object], key: str, noun: str, ids: Ints, allowed: range, why: str) -> None:
    if len(ids) and not allowed.start <= ids.min() <= ids.max() < allowed.stop:
        wrong = ids.max() if ids.max() >= allowed.stop else ids.min()
        raise InputError(f"{table.name}: {key}: {noun} {wrong} is outside {allowed.start}..{allowed.stop - 1}: {why}")


def _wrong_length(noun: str, length: int, num_frames: int) -> Skip | None:
    if length == num_frames:
        return None
    detail = f"the {noun} has {length} frames and the scores have {num_frames}"
    short, long = sorted((length, num_frames))
    if factor := next((each for each in _SUBSAMPLING_FACTORS if abs(long / each - short) < 1), None):
        detail += f"; they differ by a frame subsampling factor of {factor}, see `train --subsampling`"
    return Skip("wrong length", detail)
