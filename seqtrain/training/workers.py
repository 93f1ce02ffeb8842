"""One rank's work on a window. Each thread takes a share of the utterances, and their gradients are summed."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np

from seqtrain.criteria.objective import Objective
from seqtrain.features.masking import mask
from seqtrain.features.reader import unusable
from seqtrain.threads import Team, even_parts
from seqtrain.training.config import Config
from seqtrain.training.corpus import Corpus
from seqtrain.training.model import Model
from seqtrain.training.outcome import Outcome
from seqtrain.training.window import Utterance, Window


def count_workers(config: Config, threads: int, ranks: int) -> int:
    """`ranks` share each window. With one worker the threads go to BLAS."""
    training = config.training
    useful = min(training.window_utterances // 2, training.streams) // ranks
    return 1 if training.update == "chunk" else max(1, min(threads, useful))


class Workers:
    def __init__(self, model: Model, objective: Objective, config: Config, team: Team, ranks: int) -> None:
        self._model, self._objective, self._config, self._team = model, objective, config, team
        self._scorers = [model.scorer, *(model.scorer.replica() for _ in range(team.size - 1))]
        training = config.training
        streams, tape_bytes = (
            training.streams // (team.size * ranks),
            (training.activation_megabytes << 20) // team.size,
        )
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
            self._team.on_parts(add_up, len(gradient))
        return outcome

    def update_by_chunk(self, utterances: Sequence[Utterance], update: Callable[[int], None]) -> Outcome:
        """`update` takes the chunk's frames."""

        def after_chunk(loss: float, frames: int) -> None:
            update(frames)
            self._model.scorer.gradient[:] = 0

        return self._spread(utterances, lambda window: window.backward_by_chunk(after_chunk))

    def _spread(self, utterances: Sequence[Utterance], backward: Callable[[Window], None] | None) -> Outcome:
        def work(number: int) -> Outcome:
            scorer, outcome = self._scorers[number], Outcome()
            if backward:
                scorer.gradient[:] = 0
            if share := utterances[even_parts(len(utterances), self._team.size)[number]]:
                with np.errstate(all="ignore"):  # what is not finite is caught, and counted
                    self._run(Window(scorer, share, *self._limits), share, backward, outcome)
            return outcome

        return Outcome().add(self._team.each(work, range(self._team.size)))

    def _run(
        self, window: Window, share: Sequence[Utterance], backward: Callable[[Window], None] | None, outcome: Outcome
    ) -> None:
        outcome.frames, outcome.context = sum(window.layout.lengths), window.layout.delay * len(share)
        outcome.gaps = window.layout.positions - outcome.frames - outcome.context
        with outcome.timing("scorer"):
            scores = window.forward(record=backward is Window.backward)
        with outcome.timing("criterion"):
            if any(unusable(each, "scores") for each in scores):
                outcome.not_finite = 1
                return
            results = self._objective.compute(scores, [each.supervision for each in share])
            for utterance, result in zip(share, results, strict=True):
                outcome.note(utterance.key, result)
        if backward:
            with outcome.timing("scorer"):
                window.take_derivatives(results)
                backward(window)
