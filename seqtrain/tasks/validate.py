"""`seqtrain validate`: the checks that `train` makes, and more, going on past each fault to list them all."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from seqtrain.criteria.objective import Objective
from seqtrain.data.feature_reader import FeatureReader
from seqtrain.data.sources import Sources
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.model.model_file import load_model
from seqtrain.training.config import Request
from seqtrain.util.errors import InputError, Skip, check_shared_key
from seqtrain.util.files import fields, read_keyed_lines


@dataclass(frozen=True)
class Problem:
    key: str | None  # None if it is not about one utterance
    message: str


@dataclass
class Report:
    utterances: int = 0
    usable: int = 0
    problems: list[Problem] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._seen: set[str] = set()

    def add(self, key: str | None, message: object) -> None:
        self.problems.append(Problem(key, str(message)))

    @contextmanager
    def noting(self, key: str | None = None) -> Iterator[None]:
        """A file that cannot be read fails every check that needs it, and is listed once."""
        try:
            yield
        except InputError as error:
            if str(error) not in self._seen:
                self._seen.add(str(error))
                self.add(key if key and key in str(error) else None, error)


def validate(data_dir: Path, request: Request, model_path: Path | None = None) -> Report:
    data = DataDir(data_dir)
    report = Report()
    request = request.with_implied_criterion()
    model = load_model(model_path) if model_path else None
    is_supervised = bool(request.config().supervision.criterion)
    settings = (request.training_config(model) if is_supervised else request.config()).features
    keys: list[str] = []
    with report.noting():
        keys = data.keys
        if not keys:
            raise InputError(f"{data.features.name}: holds no utterances")
    _check_lists(data, keys, report)

    sources = None
    objectives = []
    if is_supervised:
        with report.noting():
            sources, terms = request.open(model.outputs(model_path) if model else None, [data])
            objectives = [Objective([term]) for term in terms]
    reader = model.reader(data) if model else FeatureReader(data, settings)
    _check_utterances(reader, keys, sources, objectives, report)
    report.utterances = len(keys)
    report.usable = len(set(keys) - {problem.key for problem in report.problems})
    report.problems = list(dict.fromkeys(report.problems))
    return report


def _check_lists(data: DataDir, keys: list[str], report: Report) -> None:
    for name in ("text", "utt2spk"):
        with report.noting():
            if data.has(name) and keys:
                listed = (data.text if name == "text" else data.speakers).keys()
                check_shared_key("feats.scp", keys, name, listed)
                for key in sorted(listed ^ set(keys)):
                    report.add(key, f"in {name}, but not in feats.scp" if key in listed else f"not in {name}")
    with report.noting():
        if data.has("spk2utt"):
            lines = read_keyed_lines(data.path / "spk2utt")
            listed_pairs = {(key, speaker) for speaker, line in lines.items() for key in fields(line)}
            for key in sorted({key for key, _ in listed_pairs ^ set(data.speakers.items())}):
                report.add(key, "spk2utt and utt2spk disagree")


def _check_utterances(
    reader: FeatureReader, keys: list[str], sources: Sources | None, objectives: list[Objective], report: Report
) -> None:
    stated: dict[str, str] = {}
    with report.noting():
        if reader.data.has("utt2num_frames"):
            stated = read_keyed_lines(reader.data.path / "utt2num_frames")
    for key in keys:
        features = None
        with report.noting(key):
            features = reader.stored(key)
        if features is None or isinstance(features, Skip):
            if features:
                report.add(key, features)
            continue
        if stated.get(key, str(len(features))) != str(len(features)):
            report.add(key, f"utt2num_frames says {stated[key]}, but there are {len(features)} frames")
        with report.noting(key):
            if reader.data.cmvn and isinstance(skip := reader.normalised(key), Skip) and skip.reason != "no speaker":
                report.add(key, skip)
        for objective in objectives:
            with report.noting(key):
                if isinstance(found := objective.prepare(key, reader.settings.output_frames(len(features))), Skip):
                    report.add(key, found)
    for check in (sources.check_lattices_match, sources.check_alignments_are_paths) if sources else ():
        with report.noting():
            check()
    for objective in objectives:
        with report.noting():
            objective.check_set_up(keys)
