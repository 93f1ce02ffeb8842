"""One rank's work on a window. Each thread takes a share of the utterances, and their gradients are summed."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from seqtrain.criteria.objective import Objective
from seqtrain.engines.outcome import Outcome
from seqtrain.engines.running import objective_on_gpu, on_gpu
from seqtrain.engines.window import Utterance, Window
from seqtrain.features.spec_augment import mask
from seqtrain.model.model import Model
from seqtrain.runtime.threads import Team, even_parts
from seqtrain.training.config import Config
from seqtrain.training.corpus import Corpus

_LARGEST_SCORE = 1e15


def count_workers(config: Config, threads: int, ranks: int, gpu: Any) -> int:
    """`ranks` share each window. With one worker the threads go to BLAS, or to PyTorch."""
    training = config.training
    useful = min(training.window_utterances // 2, training.streams) // ranks
    is_single = training.update == "chunk" or config.scorer.is_module or gpu is not None
    return 1 if is_single else max(1, min(threads, useful))


class Workers:
    """`sharing` is how many ranks share each window."""

    def __init__(self, model: Model, objective: Objective, config: Config, team: Team, sharing: int, gpu: Any) -> None:
        self._model = model
        self._config = config
        self._team = team
        self.count = count_workers(config, team.size, sharing, gpu)
        self.scorer = model.scorer if gpu is None else on_gpu(model.scorer, gpu)
        self._objective = objective if gpu is None else objective_on_gpu(objective)
        self._scorers = [self.scorer, *(model.scorer.replica() for _ in range(self.count - 1))]
        training = config.training
        streams = training.streams // (self.count * sharing)
        tape_bytes = (training.activation_megabytes << 20) // self.count
        self._limits = max(1, streams), training.chunk_frames, tape_bytes

    def load(self, corpus: Corpus, key: str, epoch: int | None = None) -> Utterance:
        """Masks and dropout depend on the seed, the epoch and the key alone. With no epoch there are none."""
        features, supervision = corpus.example(key)
        if epoch is None:
            return Utterance(key, self._model.front_end.inputs(features), supervision)
        rng = np.random.default_rng([self._config.training.seed, epoch, zlib.crc32(key.encode())])
        inputs = self._model.front_end.inputs(mask(features, self._config.masking, rng))
        return Utterance(key, inputs, supervision, noise_key=int(rng.integers(1 << 31)))

    def evaluate(self, utterances: Sequence[Utterance]) -> Outcome:
        return self._spread(utterances, None)

    def take_gradient(self, utterances: Sequence[Utterance]) -> Outcome:
        """It is left in the model's scorer."""
        outcome = self._spread(utterances, Window.backward)
        gradient, *others = (scorer.gradient for scorer in self._scorers)

        def add_up(part: slice) -> None:
            with np.errstate(all="ignore"):
                for other in others:
                    gradient[part] += other[part]

        with outcome.timing("update"):
            if others:
                self._team.on_parts(add_up, len(gradient))
        return outcome

    def update_by_chunk(self, utterances: Sequence[Utterance], update: Callable[[int], None]) -> Outcome:
        """`update` takes the chunk's frames."""

        def after_chunk(loss: float, frames: int) -> None:
            self.scorer.collect()
            update(frames)
            self.scorer.begin()

        return self._spread(utterances, lambda window: window.backward_by_chunk(after_chunk))

    def _spread(self, utterances: Sequence[Utterance], backward: Callable[[Window], None] | None) -> Outcome:
        def work(number: int) -> Outcome:
            scorer = self._scorers[number]
            outcome = Outcome()
            scorer.begin()
            if share := utterances[even_parts(len(utterances), self.count)[number]]:
                with np.errstate(all="ignore"):  # what is not finite is caught, and counted
                    self._run(Window(scorer, share, *self._limits), share, backward, outcome)
            if backward and not outcome.not_finite:
                with outcome.timing("scorer"):
                    scorer.collect()
            return outcome

        return Outcome().add(self._team.each(work, range(self.count)))

    def _run(
        self, window: Window, share: Sequence[Utterance], backward: Callable[[Window], None] | None, outcome: Outcome
    ) -> None:
        outcome.frames = sum(window.layout.lengths)
        outcome.context = window.layout.delay * len(share)
        outcome.gaps = window.layout.positions - outcome.frames - outcome.context
        with outcome.timing("scorer"):
            scores = window.forward(record=backward is Window.backward)
        with outcome.timing("criterion"):
            if not sum(abs(each).max() for each in scores) < _LARGEST_SCORE:
                outcome.not_finite = 1
                return
            results = self._objective.compute(scores, [each.supervision for each in share])
            for utterance, result in zip(share, results, strict=True):
                outcome.note(utterance.key, result)
        if backward:
            with outcome.timing("scorer"):
                window.take_derivatives(results)
                backward(window)
