"""The stages of a build with --init: it measures a pretrained model, fine-tunes it, and keeps the better of the two."""

import logging
from dataclasses import dataclass
from pathlib import Path

from seqtrain.engines.loading import ModelToRun
from seqtrain.model.model import Model
from seqtrain.model.model_file import load_model, save_model
from seqtrain.model.names import FINAL_MODEL
from seqtrain.runtime.device import claim_gpu
from seqtrain.scorers.building import Runnable
from seqtrain.scorers.network import Network
from seqtrain.search.options import SearchOptions
from seqtrain.tasks.build.plan import Plan, Stage
from seqtrain.tasks.build.selection import Judge
from seqtrain.tasks.build.stages import as_command, device_flags, make_way_for
from seqtrain.tasks.build.start import Start
from seqtrain.tasks.build.verdict import Verdict, held_out_rate
from seqtrain.tasks.decode import decode
from seqtrain.tasks.tune import forget_tuning, tune
from seqtrain.training.experiment import FROZEN
from seqtrain.training.top_layers import layers_to_train
from seqtrain.util.guard import WORKING
from seqtrain.util.settings import Table

log = logging.getLogger(__name__)

_EPOCHS = 3
_FOR_A_NEW_OUTPUT = 10
_SECONDS_FOR_A_PRODUCT = 2.5e-11  # of a weight and a frame, on an AMD Zen 3


@dataclass(frozen=True, kw_only=True)
class _KeepingFrozenOutputs(ModelToRun):
    """It leaves the outputs of its lower layers where training will find them."""

    start: Start
    top_layers: int
    folder: Path

    def load(self, *, trainable: bool = False) -> Model[Runnable]:
        from seqtrain.scorers.pretrained.frozen_layers import keep_frozen_outputs

        model = super().load(trainable=trainable)
        assert not isinstance(model.scorer, Network)
        keep_frozen_outputs(model.scorer.module, self.top_layers, self.folder, self.start.checksum, self.precision)
        return model


class FineTuning(Plan):
    def stages(self) -> tuple[Stage, ...]:
        return self.split, self.text, self.original, self.training, self.fine_tuned, self.choice, self.tuning

    def judge(self) -> Judge | None:
        start = self._inputs.start
        return None if start.needs_new_output else Judge(self._to_run(start.path), SearchOptions())

    def checker(self) -> Judge | None:
        start = self._inputs.start
        if start.needs_new_output or self._options.cuda or not self._top_layers:
            return self.judge()
        to_run = _KeepingFrozenOutputs(
            start.path,
            threads=self._options.threads,
            precision=start.precision_to_train,
            start=start,
            top_layers=self._top_layers,
            folder=self._places.folder / FROZEN,
        )
        return Judge(to_run, SearchOptions())

    def of_the_data(self) -> tuple[Stage, ...]:
        return ()

    def of_the_search(self) -> tuple[Stage, ...]:
        return self.text, self.tuning

    def verdict(self) -> Verdict:
        return Verdict.of(self._places, self._options, None)

    def original(self) -> None:
        places = self._places
        make_way_for(places.fine_tuned, places.decoded_before, places.decoded_after)
        if not self._inputs.start.needs_new_output:
            self._decode(self._inputs.start.path, places.decoded_before)

    def training(self) -> None:
        start = self._inputs.start
        chosen: dict[str, Table] = {
            "training": {"epochs": self._epochs},
            "fine_tuning": {"top_layers": self._top_layers, "new_output": start.needs_new_output},
        }
        self._train({"criterion": start.criterion}, chosen)

    def fine_tuned(self) -> None:
        self._decode(self._places.folder, self._places.decoded_after)

    def choice(self) -> None:
        places = self._places
        if places.decoded_before.exists():
            before, after = (
                held_out_rate(places, each).errors for each in (places.decoded_before, places.decoded_after)
            )
            if before < after:
                log.warning("fine-tuning made it worse, so the original is kept; the other is %s", places.fine_tuned)
                final = places.folder / FINAL_MODEL
                if not places.fine_tuned.exists():
                    final.rename(places.fine_tuned)
                save_model(load_model(self._inputs.start.path), final, WORKING)

    def tuning(self) -> None:
        """Only the user's own text brings a language model. The predictor has learnt the transcripts already."""
        places = self._places
        if not (self._options.lm or self._options.lm_text):
            forget_tuning(places.folder)
            return
        self._make_large_lm()
        with as_command("tune", places.folder, places.held_out, "--lm", places.large_lm, *self._running_flags):
            tune(self._to_run(places.folder), places.held_out, SearchOptions(lm=str(places.large_lm)))
        self._decode(places.folder, places.decoded)

    def _decode(self, model: Path, target: Path) -> None:
        with as_command("decode", model, self._places.held_out, target, *self._running_flags):
            decode(self._to_run(model), self._places.held_out, target, SearchOptions())

    @property
    def _running_flags(self) -> list[object]:
        return device_flags(self._options.cuda)

    @property
    def _top_layers(self) -> int:
        return layers_to_train(self._inputs.start.sizes, claim_gpu() if self._options.cuda else None)

    @property
    def _epochs(self) -> int:
        usual = _FOR_A_NEW_OUTPUT if self._inputs.start.needs_new_output else _EPOCHS
        return self._inputs.given_epochs or (usual // _EPOCHS if self._options.quick else usual)

    def _say_what_to_expect(self) -> None:
        if self._options.cuda:
            return
        start = self._inputs.start
        trained = self._top_layers * start.sizes.of_a_layer
        for_a_frame = (1.5 + 2 * self._sizes.held_out_share) * start.sizes.total + 3 * self._epochs * trained
        seconds = _SECONDS_FOR_A_PRODUCT * for_a_frame * 3600 * self._sizes.hours / start.frame_seconds
        self._say_time(max(1, round(seconds / min(self._options.threads, 4) ** 0.7 / 60)))
