"""What a build needs to know of the models of --init and --teacher. The weights themselves are not kept."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from seqtrain.model.model_file import load_model
from seqtrain.scorers.precision import Precision, fastest_precision
from seqtrain.training.initial_model import checksum_of_model
from seqtrain.training.top_layers import LayerSizes
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.text import in_case

log = logging.getLogger(__name__)

_MOST_UNSPELLED = 0.2  # of the transcripts


class Start(NamedTuple):
    path: Path
    criterion: str
    needs_new_output: bool
    sizes: LayerSizes
    frame_seconds: float
    checksum: str
    precision_to_train: Precision  # on a CPU

    @classmethod
    def of(cls, path: Path, transcripts: Collection[str]) -> "Start":
        model = load_model(path)
        outputs = model.outputs
        if not model.scorer.settings.imported:
            raise InputError(f"--init {path}: a build fine-tunes pretrained models; for others, use `train --init`")
        units = outputs.units if outputs.spells_labels and outputs.units and outputs.units.kind != "phone" else None
        case = units.case_for(transcripts) if units else None
        spelled = (units and units.encode(in_case(text, case).split(), None) for text in transcripts)
        unspelled = sum(labels is None or isinstance(labels, Skip) for labels in spelled)
        needs_new_output = unspelled > _MOST_UNSPELLED * len(transcripts)
        if needs_new_output:
            log.info("%s cannot spell %d transcripts, so it gets a new output layer for their letters", path, unspelled)
        criterion = outputs.joint.criterion if outputs.joint and not needs_new_output else "ctc"
        sizes = LayerSizes.of(model.scorer)
        precision = fastest_precision(model.scorer.settings, None, learns=True)
        return cls(path, criterion, needs_new_output, sizes, model.frame_seconds, checksum_of_model(model), precision)


def checksum_of_teacher(path: Path) -> str:
    """Refuse one that cannot turn audio into words by itself."""
    model = load_model(path)
    if not (model.front_end.extraction or model.front_end.settings.takes_waveform):
        raise InputError(f"--teacher {path}: it takes the features of another program, and cannot hear audio")
    units = model.outputs.units
    spells = model.outputs.spells_labels and units and units.kind != "phone"
    if not (spells or (model.tuning and model.tuning.graph)):
        raise InputError(f"--teacher {path}: it writes no words without a graph; `seqtrain tune` stores one in it")
    return checksum_of_model(model)
