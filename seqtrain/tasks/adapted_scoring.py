"""`seqtrain decode --adapt`: a first pass over each speaker, and then the scores of a model adapted to that speaker."""

import logging
from collections.abc import Generator
from pathlib import Path

from seqtrain.engines.inference import scorer_outputs
from seqtrain.engines.loading import ModelToRun
from seqtrain.kaldi.data_dir import DataDir, utterances_by_speaker
from seqtrain.model.model import Model
from seqtrain.recognition.adaptation import FRAMES_OF_A_SPEAKER, Adapter, Hypothesis
from seqtrain.runtime.job import Job
from seqtrain.scorers.building import Runnable
from seqtrain.search.graph_search import GraphSearch
from seqtrain.search.protocol import Search
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import Skip
from seqtrain.util.tally import Tally

log = logging.getLogger(__name__)

_LONGEST_UTTERANCE = 6000  # in stored frames, which is a minute at the usual rate


class AdaptedScoring:
    def __init__(self, model: Model[Runnable], to_run: ModelToRun, data: DataDir, search: Search, folder: Path) -> None:
        assert isinstance(search, GraphSearch)
        self._adapter = Adapter(model, folder, to_run.threads)
        data.needed("utt2spk")
        self._model = model
        self._data = data
        self._reader = model.reader(data)
        self._threads = to_run.windows_at_once(model)
        self._first_pass = search.first_pass()

    def outputs(self, tally: Tally, job: Job) -> Generator[tuple[str, Floats], None, None]:
        """Score a job's utterances, speaker by speaker. The model adapts to other jobs' shares of a speaker too."""
        speakers = self._data.speakers
        wanted = job.keys(self._data.keys)
        for key in wanted:
            if key not in speakers:
                tally.skip(key, Skip("no speaker", "utt2spk lacks it"))
        of_all_jobs = utterances_by_speaker({key: speakers[key] for key in self._data.keys if key in speakers})
        of_this_job = utterances_by_speaker({key: speakers[key] for key in wanted if key in speakers})
        for speaker, keys in sorted(of_this_job.items(), key=lambda item: item[1]):
            hypotheses = self._hypotheses(of_all_jobs[speaker])
            if not hypotheses:
                log.warning("%s: no utterance is both usable and short enough to adapt on", speaker)
            with self._adapter.adapted_to(hypotheses):
                yield from scorer_outputs(self._model, self._reader, keys, tally, self._threads)

    def _hypotheses(self, keys: list[str]) -> dict[str, Hypothesis]:
        """Decode enough of one speaker's utterances. What fails here is reported in the second pass."""
        features = self._enough_features(keys)
        hypotheses = {}
        for key, outputs in scorer_outputs(self._model, self._reader, features, Tally(), self._threads):
            decoded = self._first_pass.best(self._model.outputs.log_likelihoods(outputs))
            if not (isinstance(decoded, Skip) or decoded.warnings):
                hypotheses[key] = Hypothesis(features[key], decoded.words)
        return hypotheses

    def _enough_features(self, keys: list[str]) -> dict[str, Floats]:
        chosen = {}
        frames = 0
        for key in keys:
            features = self._reader.read(key)
            if not isinstance(features, Skip) and len(features) <= _LONGEST_UTTERANCE:
                chosen[key] = features
                frames += len(features)
            if frames >= FRAMES_OF_A_SPEAKER:
                break
        return chosen
