"""`seqtrain validate`: the checks that `train` makes, and more, going on past each fault to list them all."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from seqtrain.criteria.objective import Objective
from seqtrain.criteria.registry import main_class
from seqtrain.criteria.term import Term
from seqtrain.inputs.protocol import Inputs
from seqtrain.inputs.readers import open_inputs
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.model.model_file import load_model
from seqtrain.scorers.settings import CONFORMER, CONFORMER_SUBSAMPLING
from seqtrain.streams.subsampling import NO_SUBSAMPLING, Subsampling
from seqtrain.supervision.checks import SetUp, faults_of
from seqtrain.supervision.transcripts import check_not_empty
from seqtrain.training.request import Request
from seqtrain.training.resolve import CorpusSize, resolve
from seqtrain.util.errors import InputError, Skip, check_shared_key
from seqtrain.util.files import fields, read_keyed_lines


@dataclass(frozen=True)
class Problem:
    key: str | None  # None if it is not about one utterance
    message: str

    def __str__(self) -> str:
        return self.message if not self.key or self.key in self.message else f"{self.key}: {self.message}"


@dataclass
class Report:
    utterances: int = 0
    usable: int = 0
    problems: list[Problem] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._seen_errors: set[str] = set()

    def add(self, key: str | None, message: object) -> None:
        self.problems.append(Problem(key, str(message)))

    def add_error(self, error: InputError, key: str | None = None) -> None:
        """List an error. A file that cannot be read fails every check that needs it, and is listed once."""
        if str(error) not in self._seen_errors:
            self._seen_errors.add(str(error))
            self.add(key if key and key in str(error) else None, error)

    @contextmanager
    def noting(self, key: str | None = None) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add_error(error, key)


def validate(data_dir: Path, request: Request, model_path: Path | None = None) -> Report:
    data = DataDir(data_dir)
    model = load_model(model_path) if model_path else None
    request = request.with_implied_criterion()
    config = request.config()
    if criterion := config.supervision.criterion:
        config = resolve(request.given, initial=model, criterion=main_class(criterion), size=CorpusSize())

    report = Report()
    reader = open_inputs(data, model.front_end.settings if model else config.features)
    keys: list[str] = []
    with report.noting():
        keys = reader.keys
        if not keys:
            raise InputError(f"{reader.name}: holds no utterances")
    listing = Path(str(reader.name)) if reader.settings.takes_waveform else data.path / "feats.scp"
    _check_lists(data, listing.name, keys, report)
    if keys and not (data.has("text") or data.has("utt2spk")):
        for key in reader.missing:
            report.add(key, f"listed, but not in {listing.name}")

    sources = None
    terms: list[Term] = []
    if criterion:
        with report.noting():
            keeps_outputs = not config.fine_tuning.new_output
            sources, terms = request.open(config, model.outputs if model and keeps_outputs else None, [data])
    subsampling = CONFORMER_SUBSAMPLING if config.scorer.name == CONFORMER else NO_SUBSAMPLING
    if model:
        reader = model.reader(data)
        subsampling = model.scorer.subsampling
    _check_utterances(reader, subsampling, keys, terms, report)
    if sources:
        for _, error in faults_of(SetUp(sources, Objective.without_model(terms), keys, listing)):
            report.add_error(error)

    with report.noting():
        if data.has("text"):
            check_not_empty(data.text, keys, data.path / "text", config.supervision.max_skipped)

    report.utterances = len(keys)
    report.usable = len(set(keys) - {problem.key for problem in report.problems})
    report.problems = list(dict.fromkeys(report.problems))
    return report


def _check_lists(data: DataDir, listing: str, keys: list[str], report: Report) -> None:
    with report.noting():
        if keys and data.has("text"):
            _check_same_keys("text", data.text, listing, keys, report)
    with report.noting():
        if keys and data.has("utt2spk"):
            _check_same_keys("utt2spk", data.speakers, listing, keys, report)
    with report.noting():
        if data.has("spk2utt"):
            lines = read_keyed_lines(data.path / "spk2utt")
            listed_pairs = {(key, speaker) for speaker, line in lines.items() for key in fields(line)}
            for key in sorted({key for key, _ in listed_pairs ^ set(data.speakers.items())}):
                report.add(key, "spk2utt and utt2spk disagree")


def _check_same_keys(name: str, listed: Collection[str], listing: str, keys: list[str], report: Report) -> None:
    check_shared_key(listing, keys, name, listed)
    for key in sorted(set(listed) ^ set(keys)):
        report.add(key, f"in {name}, but not in {listing}" if key in listed else f"not in {name}")


def _check_utterances(
    reader: Inputs, subsampling: Subsampling, keys: list[str], terms: list[Term], report: Report
) -> None:
    stated_lengths: dict[str, str] = {}
    with report.noting():
        if reader.data.has("utt2num_frames") and not reader.settings.takes_waveform:
            stated_lengths = read_keyed_lines(reader.data.path / "utt2num_frames")
    for key in keys:
        with report.noting(key):
            _check_utterance(reader, subsampling, key, stated_lengths.get(key), terms, report)


def _check_utterance(
    reader: Inputs, subsampling: Subsampling, key: str, stated_length: str | None, terms: list[Term], report: Report
) -> None:
    features = reader.stored(key)
    if isinstance(features, Skip):
        report.add(key, features)
        return
    if stated_length not in (None, str(len(features))):
        report.add(key, f"utt2num_frames says {stated_length}, but there are {len(features)} frames")
    with report.noting(key):
        normalised = reader.with_cmvn(key, features) if reader.data.cmvn else features
        if isinstance(normalised, Skip) and normalised.reason != "no speaker":  # that is listed already
            report.add(key, normalised)
    frames = reader.output_frames(features, subsampling)
    if isinstance(frames, Skip):
        report.add(key, frames)
        return
    for term in terms:
        with report.noting(key):
            supervision = term.prepare(key, frames)
            if isinstance(supervision, Skip):
                report.add(key, supervision)
