"""`seqtrain evaluate`: figures for labelled data, and predictions for the rest."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from seqtrain.criteria.objective import Objective
from seqtrain.criteria.totals import Totals
from seqtrain.engines.inference import derivatives
from seqtrain.engines.loading import ModelToRun
from seqtrain.features.losses import check_skips
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kernels.softmax import log_softmax
from seqtrain.model.model import Model
from seqtrain.scorers.building import Runnable
from seqtrain.supervision.checks import SetUp, check_set_up, tables_have_the_keys
from seqtrain.training.request import Request, criterion_defaults
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.tally import Tally

log = logging.getLogger(__name__)

Predictions = list[list[tuple[str, float]]]  # for each frame, outputs and their probabilities, best first


@dataclass
class _FrameFigures:
    """A mistake is an aligned pdf that is not among the frame's best `top` outputs. A tie is no success."""

    top: int
    nll: float = 0.0
    mistakes: int = 0

    def add(self, outputs: Floats, pdfs: Ints) -> None:
        log_probs = log_softmax(outputs)
        aligned = np.take_along_axis(log_probs, pdfs[:, None], axis=1)
        self.nll -= float(aligned.sum(dtype=np.float64))
        self.mistakes += int(np.count_nonzero((log_probs >= aligned).sum(axis=1) > self.top))

    def by_name(self, frames: int) -> dict[str, object]:
        return {
            "frame_nll": self.nll / frames,
            "top": self.top,
            "mistakes": self.mistakes,
            "mistake_rate": self.mistakes / frames,
        }


class Evaluation:
    def __init__(self, model: Model[Runnable], to_run: ModelToRun, data_dir: Path, request: Request) -> None:
        self._model = model
        self._to_run = to_run
        self._data = DataDir(data_dir)
        can_spell_text = (
            model.outputs.units is not None and model.outputs.units.kind != "phone" and self._data.has("text")
        )
        own = model.outputs.joint.criterion if model.outputs.joint else "ctc"
        self._request = request.with_implied_criterion(own if can_spell_text else None, own)
        self._config = self._request.config()
        settings = self._config.supervision
        self._tally = Tally(settings.max_skipped)
        self.is_labelled = bool(settings.criterion)

    def figures(self, top: int) -> dict[str, object]:
        """Compute the loss and the statistics per frame, and with alignments the mistakes."""
        model = self._model
        data = self._data
        sources, terms = self._request.open(self._config, model.outputs, [data], criterion_defaults(model.outputs))
        objective = Objective.of_model(terms, model.outputs, model.scorer.joint)
        reader = model.reader(data)
        tables_have_the_keys(SetUp(sources, objective, reader.keys, reader.name))

        totals = Totals()
        by_frame = _FrameFigures(top) if sources.settings.alignments else None
        for key, outputs, result in derivatives(objective, self._outputs(), self._tally):
            totals.add(result)
            if by_frame and not isinstance(pdfs := sources.alignment(key, len(outputs)), Skip):
                by_frame.add(outputs[:, : model.outputs.count], pdfs)
        self._finish()
        check_set_up(SetUp(sources, objective, sorted(self._tally.done), reader.name))

        return {
            "criterion": str(objective),
            "utterances": len(self._tally.done),
            "frames": totals.frames,
            **{name.replace(" ", "_"): value for name, value in totals.means().items()},
            **(by_frame.by_name(totals.frames) if by_frame else {}),
        }

    def predictions(self, top: int) -> Iterator[tuple[str, Predictions]]:
        if self._model.outputs.joint:
            raise InputError("a transducer has no predictions by frame; `seqtrain decode` gives its words")
        names = self._model.outputs.names()

        def best_of(probabilities: Floats) -> list[tuple[str, float]]:
            columns = np.argsort(-probabilities, kind="stable")[:top]
            return [(names[column], float(probabilities[column])) for column in columns]

        for key, outputs in self._outputs():
            self._tally.count(key)
            yield key, [best_of(frame) for frame in np.exp(log_softmax(outputs[:, : len(names)]))]
        self._finish()

    def _outputs(self) -> Iterator[tuple[str, Floats]]:
        return self._to_run.outputs(self._model, self._data, self._tally)

    def _finish(self) -> None:
        check_skips(self._tally, self._data)
        log.info("%s", self._tally)
