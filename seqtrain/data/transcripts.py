"""CTC's labels, spelled from the `text` of data directories."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from seqtrain.data.supervision import Outputs, SupervisionSettings
from seqtrain.data.verbatim_text import verbatim_lexicon, verbatim_transcripts
from seqtrain.graphs.lexicon import Lexicon, read_lexicon
from seqtrain.graphs.units import UnitKind, Units
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.util.errors import InputError


class Transcripts:
    """`verbatim` is for resuming a run that did not normalise its text."""

    def __init__(
        self, settings: SupervisionSettings, outputs: Outputs | None, data: Iterable[DataDir], verbatim: bool = False
    ) -> None:
        self._settings = settings
        self._outputs = outputs
        self._data = list(data)
        self._verbatim = verbatim

    @cached_property
    def lexicon(self) -> Lexicon | None:
        read = verbatim_lexicon if self._verbatim else read_lexicon
        return read(self._settings.lexicon) if self._settings.lexicon else None

    @cached_property
    def words(self) -> Mapping[str, list[str]]:
        """The words of each utterance, from all the directories together."""
        text: dict[str, list[str]] = {}
        for data in self._data:
            own = verbatim_transcripts(data.needed("text")) if self._verbatim else data.text
            for key, words in own.items():
                if text.setdefault(key, words) != words:
                    raise InputError(f"{data}: {key} has another transcript in {self._data[0]}")
        return text

    @cached_property
    def units(self) -> Units | None:
        """What the outputs stand for, if they come from transcripts: a model's own units, or else those of the text."""
        settings = self._settings
        kind = self._kind_asked_for()
        if self._outputs is not None:
            return _units_of(self._outputs, kind)
        is_numbered = settings.labels or settings.alignments or settings.den_graph or settings.num_outputs
        if not self._data or (is_numbered and not kind):
            return None
        return Units.collect(kind or "char", self.words.values(), self.lexicon)

    def _kind_asked_for(self) -> UnitKind | None:
        settings = self._settings
        kind = settings.units or ("phone" if settings.lexicon else None)
        if settings.labels and kind:
            raise InputError("give either --labels, or --units and --lexicon for the directory's text")
        if settings.lexicon and kind != "phone":
            raise InputError(f"--lexicon goes with --units phone, not {kind}")
        return kind


def _units_of(outputs: Outputs, kind: UnitKind | None) -> Units | None:
    if kind and outputs.units is None:
        raise InputError(f"--units is {kind}, but {outputs.origin} has no units; give --labels")
    if kind and outputs.units and outputs.units.kind != kind:
        raise InputError(f"--units is {kind}, but {outputs.origin} has {outputs.units.kind} units")
    return outputs.units
