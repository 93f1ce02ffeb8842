"""The words of each utterance, from `--text` or from data directories, and the units that CTC spells them in."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from seqtrain.graphs.lexicon import Lexicon, read_lexicon
from seqtrain.graphs.units import UnitKind, Units
from seqtrain.graphs.word_pieces import USUAL_COUNT, WordPieces
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.filenames import open_input
from seqtrain.kaldi.specifiers import parse_read
from seqtrain.kaldi.transcripts import read_transcripts, text_file, without_marks
from seqtrain.supervision.outputs import OtherOutputs, Outputs
from seqtrain.supervision.settings import SupervisionSettings
from seqtrain.supervision.verbatim_text import verbatim_lexicon, verbatim_transcripts
from seqtrain.util.errors import InputError, Skip, examples, located
from seqtrain.util.text import words_of

log = logging.getLogger(__name__)


class Transcripts:
    def __init__(
        self,
        settings: SupervisionSettings,
        outputs: Outputs | None,
        data: Iterable[DataDir],
        in_memory: Mapping[str, object] | None = None,
    ) -> None:
        self._settings = settings
        self._outputs = outputs
        self._data = list(data)
        self._in_memory = in_memory

    @cached_property
    def lexicon(self) -> Lexicon | None:
        read = read_lexicon if self._settings.normalise_text else verbatim_lexicon
        return read(self._settings.lexicon) if self._settings.lexicon else None

    @cached_property
    def words(self) -> Mapping[str, list[str]]:
        """The words of each utterance, from all the directories together."""
        if self._in_memory is not None:
            return {key: _as_words(key, value) for key, value in self._in_memory.items()}
        if self._settings.text:
            return read_transcripts(parse_read(text_file(self._settings.text)).name)
        if not self._data:
            raise InputError(f"--criterion {self._settings.criterion} needs the transcripts; give --text")
        text: dict[str, list[str]] = {}
        for data in self._data:
            own = data.text if self._settings.normalise_text else verbatim_transcripts(data.needed("text"))
            for key, words in own.items():
                if text.setdefault(key, words) != words:
                    raise InputError(f"{data}: {key} has another transcript in {self._data[0]}")
        return text

    @property
    def training_keys(self) -> Collection[str]:
        """The keys of the transcripts that may be learnt from. Directories after the first are held out."""
        return self.words.keys() if self._settings.text else self._data[0].text.keys()

    @cached_property
    def absent(self) -> Skip:
        """The skip of an utterance that has no transcript."""
        return Skip("no transcript", f"{self._settings.text or 'text'} has {examples(self.words)}")

    @cached_property
    def units(self) -> Units | None:
        """What the outputs stand for, if they come from transcripts: a model's own units, or else those of the text."""
        settings = self._settings
        kind = self._kind_asked_for()
        if self._outputs is not None:
            units = _units_of(self._outputs, kind)
            if units and settings.bpe_model and self._pieces().symbols != units.symbols:
                raise OtherOutputs(f"{settings.bpe_model} has other pieces than {self._outputs.origin}")
            if units and settings.num_pieces and settings.num_pieces < len(units.symbols):
                raise OtherOutputs(f"--num-pieces is {settings.num_pieces}, but {self._outputs.origin} has more")
            return units
        is_numbered = (
            settings.labels or settings.alignments or settings.den_graph or settings.graph or settings.num_outputs
        )
        if not self._data or (is_numbered and not kind):
            return None
        return self._pieces() if kind == "bpe" else Units.collect(kind or "char", self.words.values(), self.lexicon)

    def _pieces(self) -> WordPieces:
        """Read the user's pieces, or learn them from the first directory alone, since the others are held out."""
        settings = self._settings
        if settings.bpe_model:
            with located(settings.bpe_model), open_input(settings.bpe_model) as source:
                return WordPieces.of(source.rest())
        with located(self._data[0]):
            return WordPieces.learn((self.words[key] for key in self.training_keys), settings.num_pieces or USUAL_COUNT)

    def _kind_asked_for(self) -> UnitKind | None:
        settings = self._settings
        of_pieces = settings.num_pieces or settings.bpe_model
        kind = settings.units or ("phone" if settings.lexicon else "bpe" if of_pieces else None)
        if of_pieces and kind != "bpe":
            raise InputError(f"--num-pieces and --bpe-model go with --units bpe, not {kind}")
        if settings.num_pieces and settings.bpe_model:
            raise InputError("give either --num-pieces to learn pieces, or a --bpe-model that has them")
        if settings.labels and kind:
            raise InputError("give either --labels, or --units and --lexicon for the directory's text")
        if settings.lexicon and kind != "phone":
            raise InputError(f"--lexicon goes with --units phone, not {kind}")
        return kind


def _as_words(key: str, value: object) -> list[str]:
    if not (isinstance(value, Sequence) and all(isinstance(each, str) for each in value)):
        raise InputError(f"the given text: {key}: expected a string or a list of words, got {type(value).__name__}")
    return without_marks(words_of(value if isinstance(value, str) else " ".join(value)))


def _units_of(outputs: Outputs, kind: UnitKind | None) -> Units | None:
    if kind and outputs.units is None:
        raise OtherOutputs(f"--units is {kind}, but {outputs.origin} has no units; give --labels")
    if kind and outputs.units and outputs.units.kind != kind:
        raise OtherOutputs(f"--units is {kind}, but {outputs.origin} has {outputs.units.kind} units")
    return outputs.units


def check_not_empty(words: Mapping[str, list[str]], keys: Collection[str], source: object, limit: float) -> None:
    """Name the utterances whose transcript is empty. A few may be noise, and many are a fault."""
    empty = sorted(key for key in keys if words.get(key) == [])
    found = f"{source}: {len(empty)} of {len(keys)} transcripts are empty"
    if len(empty) > limit * len(keys):
        raise InputError(f"{found}, such as those of {examples(empty)}. The limit is {limit:.0%}")
    if empty:
        log.warning("%s, and are learnt as silence: %s", found, examples(empty))
