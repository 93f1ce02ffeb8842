"""`seqtrain decode --adapt`: a first pass over each speaker, and then the scores of a model adapted to that speaker."""

import logging
from collections.abc import Generator
from pathlib import Path

from seqtrain.engines.inference import scorer_outputs
from seqtrain.engines.loading import ModelToRun, Runnable
from seqtrain.graphs.lang import DENOMINATOR_GRAPH, RECORD, TRANSITION_MODEL, load_lang
from seqtrain.kaldi.data_dir import DataDir, utterances_by_speaker
from seqtrain.kaldi.fsts import read_graph
from seqtrain.kaldi.transitions import read_transition_model
from seqtrain.model.model import Model
from seqtrain.recognition.graph_decoder import GraphDecoder
from seqtrain.runtime.job import Job
from seqtrain.training.adaptation import Adapter, ChainGraphs, Hypothesis
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.tally import Tally

log = logging.getLogger(__name__)

_LONGEST_UTTERANCE = 6000  # in stored frames, which is a minute at the usual rate
_FRAMES_OF_A_SPEAKER = 120_000


def _chain_graphs(model: Model[Runnable], to_run: ModelToRun, folder: Path) -> ChainGraphs:
    """Read what adaptation needs from a graph folder, if the model can be adapted at all."""
    if model.softmax:
        raise InputError(f"--adapt needs an LF-MMI model, and {to_run} is none")
    if model.front_end.settings.takes_waveform:
        raise InputError(f"--adapt is for a small model on stored features, and {to_run} takes waveforms")
    for name in (RECORD, DENOMINATOR_GRAPH):
        if not (folder / name).is_file():
            raise InputError(f"--adapt needs {folder / name}; build the graph with `seqtrain graph --data`")
    lang = load_lang(folder)
    if model.phone_set not in (None, lang.phone_set):
        raise InputError(f"--adapt needs all the phones of {to_run} in {folder}; use `seqtrain lang --model`")
    transitions = read_transition_model(str(folder / TRANSITION_MODEL))
    return ChainGraphs(lang, transitions, read_graph(folder / DENOMINATOR_GRAPH))


class AdaptedScoring:
    def __init__(self, model: Model[Runnable], to_run: ModelToRun, data: DataDir, first_pass: GraphDecoder) -> None:
        graphs = _chain_graphs(model, to_run, first_pass.folder)
        data.needed("utt2spk")
        self._model = model
        self._data = data
        self._reader = model.reader(data)
        self._threads = to_run.windows_at_once(model)
        self._adapter = Adapter(model, graphs, to_run.threads)
        self._first_pass = first_pass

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
            words = self._first_pass.quick_words(self._model.log_likelihoods(outputs))
            if words is not None:
                hypotheses[key] = Hypothesis(features[key], words)
        return hypotheses

    def _enough_features(self, keys: list[str]) -> dict[str, Floats]:
        chosen = {}
        frames = 0
        for key in keys:
            features = self._reader.read(key)
            if not isinstance(features, Skip) and len(features) <= _LONGEST_UTTERANCE:
                chosen[key] = features
                frames += len(features)
            if frames >= _FRAMES_OF_A_SPEAKER:
                break
        return chosen
