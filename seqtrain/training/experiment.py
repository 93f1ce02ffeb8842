"""An experiment folder, which one process holds at a time.

A run is finished when there is a final model, and unfinished when there are checkpoints. With neither, it starts.
"""

import fcntl
import logging
import re
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from seqtrain.model.model import Model
from seqtrain.model.model_file import FINAL_MODEL, save_model
from seqtrain.training.checkpoint import Progress, load_checkpoint, save_checkpoint
from seqtrain.training.example import EXAMPLE
from seqtrain.training.metrics import METRICS, best_epoch, write_metrics
from seqtrain.training.record import RECORD, Record
from seqtrain.util.array_file import NewerFormat
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError

log = logging.getLogger(__name__)

CHECKPOINTS = "checkpoints"
BEST_MODEL = "best.model"
_EPOCH_MODEL = r"epoch-([0-9]+)\.model"
_KEPT_CHECKPOINTS = 2


class Experiment(ExitStack):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self._is_held = False

    @property
    def is_finished(self) -> bool:
        return (self.folder / FINAL_MODEL).exists()

    def _checkpoints(self) -> list[Path]:
        """Oldest first."""
        return sorted((self.folder / CHECKPOINTS).glob("[0-9]*.checkpoint"))

    def _kept_models(self) -> list[Path]:
        pattern = f"{_EPOCH_MODEL}|{re.escape(BEST_MODEL)}"
        return [path for path in self.folder.glob("*.model") if re.fullmatch(pattern, path.name)]

    def check(self, record: Record) -> None:
        """Refuse a folder that is in use, or that holds another run. It creates no folder."""
        if self.folder.is_dir() and not self.is_finished:
            self._hold()
        has_record = (self.folder / RECORD).exists()
        if self.is_finished and not has_record:
            raise InputError(f"{self.folder} already holds a trained model; remove it, or choose another folder")
        if (self.is_finished or self._checkpoints()) and (changes := Record.read(self.folder).differences(record)):
            holds = "already holds a trained model" if self.is_finished else "holds an unfinished run"
            raise InputError(f"{self.folder} {holds}, of another set-up: {'; '.join(changes)}. Choose another folder")
        if has_record and "init" in record.paths and any(map(Path(record.paths["init"]).samefile, self._kept_models())):
            raise InputError(f"{record.paths['init']} would be replaced by this run; choose another folder")

    def _hold(self) -> None:
        if self._is_held:
            return
        try:
            lock = self.enter_context((self.folder / ".lock").open("a"))
        except OSError as error:
            raise InputError(f"{self.folder}: cannot write here: {error.strerror}") from None
        try:
            fcntl.lockf(
                lock, fcntl.LOCK_EX | fcntl.LOCK_NB
            )  # the system lets go when the process ends, however it does
        except (BlockingIOError, PermissionError):
            raise InputError(f"{self.folder} is in use by another run") from None
        except OSError as error:
            log.warning("%s cannot be locked (%s), so take care that no other run uses it", self.folder, error.strerror)
        self._is_held = True

    def begin(self, record: Record, arrays: Mapping[str, Floats]) -> Progress:
        """Fill `arrays` from the newest sound checkpoint, or else start the run with them."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self.check(record)
        for draft in [*self.folder.glob(".*.part"), *self.folder.glob(f"{CHECKPOINTS}/.*.part")]:
            draft.unlink()
        if self._checkpoints():
            return self._resume(arrays)
        if (self.folder / RECORD).exists():
            for left_over in [*self._kept_models(), self.folder / METRICS, self.folder / EXAMPLE]:
                left_over.unlink(missing_ok=True)
        record.write(self.folder)
        self.save(progress := Progress(), arrays)
        return progress

    def _resume(self, arrays: Mapping[str, Floats]) -> Progress:
        damaged: list[Path] = []
        for path in reversed(self._checkpoints()):
            try:
                progress = load_checkpoint(path, arrays)
            except NewerFormat:
                raise
            except InputError as error:
                log.warning("%s", error)
                damaged.append(path)
                continue
            for each in damaged:
                each.rename(each.with_suffix(".damaged"))
            log.info("resuming from %s, at window %d of epoch %d", path, progress.window + 1, progress.epoch)
            return progress
        raise InputError(f"no checkpoint can be read; to start again, remove {self.folder / CHECKPOINTS}")

    def save(self, progress: Progress, arrays: Mapping[str, Floats]) -> None:
        name = f"{progress.epoch:06}-{progress.window:09}.checkpoint"
        save_checkpoint(self.folder / CHECKPOINTS / name, progress, arrays)
        for old in self._checkpoints()[:-_KEPT_CHECKPOINTS]:
            old.unlink()

    def record_epoch(self, progress: Progress, model: Model, keep: int) -> None:
        """Before the epoch's checkpoint, so that a run which dies in between writes these again."""
        last = progress.history[-1]
        if keep:
            save_model(model, self.folder / f"epoch-{last.epoch}.model")
        if best_epoch(progress.history) is last:
            save_model(model, self.folder / BEST_MODEL)
        write_metrics(self.folder, progress.history)
        for path in self._kept_models():
            if (match := re.fullmatch(_EPOCH_MODEL, path.name)) and int(match[1]) <= last.epoch - keep:
                path.unlink()

    def finish(self, model: Model) -> None:
        save_model(model, self.folder / FINAL_MODEL)
        self.drop_checkpoints()

    def drop_checkpoints(self) -> None:
        shutil.rmtree(self.folder / CHECKPOINTS, ignore_errors=True)
