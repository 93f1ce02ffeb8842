"""An experiment folder, which one process holds at a time.

A run is finished when there is a final model, and can be resumed when there are checkpoints. What any other run has
left is set aside, never deleted, when a new one starts.
"""

import logging
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from seqtrain.model.model import Model
from seqtrain.model.model_file import save_model
from seqtrain.model.names import FINAL_MODEL, is_of_transformers, model_path
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.training.checkpoint import Progress, checkpoint_name, load_checkpoint, save_checkpoint
from seqtrain.training.log_file import LOG, LogFile
from seqtrain.training.metrics import METRICS, best_epoch, write_metrics
from seqtrain.training.pictures import PICTURES
from seqtrain.training.record import RECORD, Record
from seqtrain.training.tensorboard import EVENTS
from seqtrain.util.array_file import NewerFormat
from seqtrain.util.drafts import remove_abandoned_drafts
from seqtrain.util.errors import InputError
from seqtrain.util.files import share_if_equal, write_text
from seqtrain.util.folders import held
from seqtrain.util.guard import WORKING, current_guard

log = logging.getLogger(__name__)

CHECKPOINTS = "checkpoints"
BEST_MODEL = "best.model"
DIVERGED = "diverged"
FROZEN = "frozen"  # the outputs of the layers that do not learn
STYLED = "styled.txt"

_EPOCH_MODEL = re.compile(r"epoch-([0-9]+)\.model")
_CHECKPOINT = re.compile(r"[0-9]+-[0-9]+\.(checkpoint|damaged)")
_FROZEN_OUTPUT = re.compile(r"[0-9a-f]{32}\.npy")
_KEPT_CHECKPOINTS = 2


class Experiment(ExitStack):
    """With `restart`, whatever run the folder holds makes way for the new one."""

    def __init__(self, folder: Path, restart: bool = False) -> None:
        super().__init__()
        self.folder = folder
        self._restart = restart
        self._is_held = False
        self._log_file = self.enter_context(LogFile())

    @property
    def is_finished(self) -> bool:
        return not self._restart and (self.folder / FINAL_MODEL).exists()

    def earlier_record(self) -> Record | None:
        """Read the record of a run that this one would resume, or find finished."""
        if (self.is_finished or self._is_under_way()) and (self.folder / RECORD).exists():
            return Record.read(self.folder)
        return None

    def check(self, record: Record) -> None:
        """Refuse a folder that is in use, or that holds another run worth keeping. It creates no folder."""
        if self.folder.is_dir() and not self.is_finished:
            self._hold()
        if self.is_finished and not (self.folder / RECORD).exists():
            raise InputError(f"{self.folder} already holds a trained model; give --restart, or choose another folder")
        if (self.is_finished or self._is_under_way()) and (changes := Record.read(self.folder).differences(record)):
            holds = "already holds a trained model" if self.is_finished else "holds an unfinished run"
            advice = "Choose another folder, or give --restart to set that run aside"
            raise InputError(f"{self.folder} {holds}, of another set-up: {'; '.join(changes)}. {advice}")
        init = record.paths.get("init")
        if init and not is_of_transformers(Path(init)) and any(map(model_path(Path(init)).samefile, self._models())):
            raise InputError(f"{init} would be replaced by this run; choose another folder")

    def begin(self, record: Record, arrays: Mapping[str, np.ndarray]) -> Progress:
        """Fill `arrays` from the newest sound checkpoint of this run, or else leave them for a new start."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self.check(record)
        remove_abandoned_drafts(self.folder)
        remove_abandoned_drafts(self.folder / CHECKPOINTS)

        if self._checkpoints() and not self._restart and not Record.read(self.folder).differences(record):
            self._log_file.write_to(self.folder / LOG)
            for change in Record.read(self.folder).changes_of_layout(record):
                log.warning("%s; with this scorer or update, the model depends on it", change)
            progress = self._resume(arrays)
            (self.folder / DIVERGED).unlink(missing_ok=True)
            return progress

        self._set_aside()
        self._restart = False
        self._log_file.write_to(self.folder / LOG)
        record.write(self.folder)
        return Progress()

    def save(self, progress: Progress, arrays: Mapping[str, np.ndarray], is_large: bool) -> None:
        save_checkpoint(self.folder / CHECKPOINTS / checkpoint_name(progress), progress, arrays)
        kept = 1 if is_large else _KEPT_CHECKPOINTS
        for old in self._checkpoints()[:-kept]:
            old.unlink()

    def record_epoch(self, progress: Progress, model: Model[ScorerWeights], keep: int) -> None:
        """Write an epoch's models and figures. It comes before the checkpoint, so a run that dies does it again."""
        last = progress.history[-1]
        if keep:
            save_model(model, self.folder / f"epoch-{last.epoch}.model", WORKING)
        if best_epoch(progress.history) is last:
            save_model(model, self.folder / BEST_MODEL, WORKING)
        write_metrics(self.folder, progress.history)
        for path in self._models():
            if (match := _EPOCH_MODEL.fullmatch(path.name)) and int(match[1]) <= last.epoch - keep:
                path.unlink()

    def mark_diverged(self) -> None:
        """Let a run with other settings have the folder. The checkpoints stay."""
        write_text(self.folder / DIVERGED, "This run failed. A run with other settings will set it aside.\n", WORKING)

    def finish(self, model: Model[ScorerWeights], is_large: bool) -> None:
        save_model(model, self.folder / FINAL_MODEL)
        self.drop_checkpoints()
        if is_large:
            for path in self._models():
                share_if_equal(self.folder / FINAL_MODEL, path)

    def drop_checkpoints(self) -> None:
        """Remove what only this run's resuming needed. Whatever else has been put in those folders stays."""
        for folder, own in (self.folder / CHECKPOINTS, _CHECKPOINT), (self.folder / FROZEN, _FROZEN_OUTPUT):
            remove_abandoned_drafts(folder)
            with suppress(OSError):
                for path in folder.iterdir():
                    if own.fullmatch(path.name):
                        path.unlink()
                folder.rmdir()

    def _checkpoints(self) -> list[Path]:
        """List them, oldest first."""
        paths = (self.folder / CHECKPOINTS).glob("*.checkpoint")
        return sorted(path for path in paths if _CHECKPOINT.fullmatch(path.name))

    def _models(self) -> list[Path]:
        paths = sorted(self.folder.glob("*.model"))
        return [path for path in paths if path.name in (FINAL_MODEL, BEST_MODEL) or _EPOCH_MODEL.fullmatch(path.name)]

    def _is_under_way(self) -> bool:
        """Say whether the folder holds a sound run that has a checkpoint past its start."""
        if self._restart or (self.folder / DIVERGED).exists():
            return False
        return any(path.name != checkpoint_name(Progress()) for path in self._checkpoints())

    def _hold(self) -> None:
        if not self._is_held:
            self.enter_context(held(self.folder))
            self._is_held = True

    def _set_aside(self) -> None:
        """Move an earlier run into a folder of its own, where it is whole. Its record goes last."""
        results = [
            self.folder / name for name in (FINAL_MODEL, CHECKPOINTS, METRICS, PICTURES, STYLED)
        ] + self._models()
        notes = [self.folder / name for name in (EVENTS, DIVERGED, LOG, RECORD)]
        if any(path.exists() for path in results) or self._has_foreign_notes():
            current_guard().set_aside([path for path in dict.fromkeys(results + notes) if os.path.lexists(path)])
        else:
            (self.folder / DIVERGED).unlink(missing_ok=True)

    def _has_foreign_notes(self) -> bool:
        """Say whether the record and the log are not those of a start that came to nothing.

        A log alone is added to, since the shell may be writing it, unless it is another name of some file.
        """
        if not (self.folder / RECORD).exists():
            return (self.folder / DIVERGED).exists() or _is_linked(self.folder / LOG)
        try:
            Record.read(self.folder)
        except InputError:
            return True
        return False

    def _resume(self, arrays: Mapping[str, np.ndarray]) -> Progress:
        """Pass over damaged checkpoints. An error of the disk is no damage, and stops the run."""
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
        raise InputError(f"{self.folder / CHECKPOINTS}: no checkpoint can be read; to start again, give --restart")


def _is_linked(path: Path) -> bool:
    return path.is_symlink() or (path.exists() and path.stat().st_nlink > 1)
