"""`seqtrain evaluate`: figures for labelled data, and predictions for the rest."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from seqtrain.criteria.objective import Objective, Totals
from seqtrain.criteria.softmax import log_softmax
from seqtrain.engines.inference import derivatives, scorer_outputs
from seqtrain.engines.running import ModelToRun
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.training.config import Request, criterion_defaults
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import Skip
from seqtrain.util.tally import Tally

log = logging.getLogger(__name__)

Predictions = list[list[tuple[str, float]]]  # for each frame, outputs and their probabilities, best first


class Evaluation:
    def __init__(self, to_run: ModelToRun, data_dir: Path, request: Request) -> None:
        self._name = to_run
        self._model = to_run.load()
        self._data = DataDir(data_dir)
        units = self._model.units
        has_text = units is not None and units.kind != "phone" and self._data.has("text")
        self._request = request.with_implied_criterion("ctc" if has_text else None)
        settings = self._request.config().supervision
        self._tally = Tally(settings.max_skipped)
        self.is_labelled = bool(settings.criterion)

    def _outputs(self) -> Iterator[tuple[str, Floats]]:
        return scorer_outputs(self._model, self._model.reader(self._data), self._data.keys, self._tally)

    def figures(self, top: int) -> dict[str, Any]:
        """Losses and statistics are per frame. With alignments, a mistake is a label outside the best `top` outputs."""
        sources, terms = self._request.open(
            self._model.outputs(self._name), [self._data], criterion_defaults(self._model)
        )
        sources.check_keys(self._data.keys, self._data.features.name)
        objective = Objective(terms, self._model.log_priors)
        totals = Totals()
        nll = 0.0
        mistakes = 0
        for key, outputs, result in derivatives(objective, self._outputs(), self._tally):
            totals.add(result)
            if sources.settings.alignments and not isinstance(pdfs := sources.alignment(key, len(outputs)), Skip):
                log_probs = log_softmax(outputs)
                chosen = np.take_along_axis(log_probs, pdfs[:, None], axis=1)
                nll -= float(chosen.sum(dtype=np.float64))
                mistakes += int(np.count_nonzero((log_probs >= chosen).sum(axis=1) > top))  # a tie is no success
        self._finish()
        sources.check_lattices_match()
        sources.check_alignments_are_paths()
        figures = {"criterion": str(objective), "utterances": len(self._tally.done), "frames": totals.frames}
        figures |= {name.replace(" ", "_"): value for name, value in totals.per_frame().items()}
        if sources.settings.alignments:
            figures |= {"frame_nll": nll / totals.frames, "top": top, "mistakes": mistakes}
            figures["mistake_rate"] = mistakes / totals.frames
        return figures

    def predictions(self, top: int) -> Iterator[tuple[str, Predictions]]:
        names = self._model.output_names()
        for key, outputs in self._outputs():
            probabilities = np.exp(log_softmax(outputs))
            best = np.argsort(-probabilities, axis=1, kind="stable")[:, :top]
            self._tally.count(key)
            yield (
                key,
                [[(names[i], float(row[i])) for i in chosen] for row, chosen in zip(probabilities, best, strict=True)],
            )
        self._finish()

    def _finish(self) -> None:
        self._tally.check(self._data)
        log.info("%s", self._tally)
