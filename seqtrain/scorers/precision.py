"""The precision of a scorer's products, and what this CPU offers. Sums, weights and criteria stay float32."""

import json
import os
from typing import Literal

from seqtrain.kernels import tiles
from seqtrain.kernels.tiles import Tile
from seqtrain.runtime.device import Device, has_bf16
from seqtrain.scorers.settings import CONFORMER, ScorerSettings

Precision = Literal["float32", "bf16", "int16", "int8"]
AskedPrecision = Literal["auto", Precision]

_EMULATION = "SEQTRAIN_EMULATE_PRECISION"
_WIDE_CONFORMER = 256
_FASTEST_FIRST = {
    "float32": (tiles.WIDE_FLOAT32, tiles.FLOAT32),
    "bf16": (tiles.BF16,),
    "int16": (tiles.FUSED_INT16, tiles.WIDE_INT16, tiles.INT16),
    "int8": (tiles.INT8, tiles.WIDE_INT8_IN_HALVES, tiles.INT8_IN_HALVES),
}
_EMULATED = {"bf16": tiles.EMULATED_BF16, "int8": tiles.EMULATED_INT8}


def tile_for(precision: Precision) -> Tile | None:
    """Choose the tile that computes in this precision, if the CPU has the instructions for one."""
    if os.environ.get(_EMULATION) and precision in _EMULATED:
        return _EMULATED[precision]
    return next((tile for tile in _FASTEST_FIRST[precision] if tile.runs_here), None)


def float32_tile() -> Tile:
    return tile_for("float32") or tiles.FLOAT32


def fastest_precision(settings: ScorerSettings, gpu: Device | None, learns: bool) -> Precision:
    """Choose what `auto` stands for. docs/training.md has the measurements that show it to cost no accuracy."""
    if gpu is not None:
        return "bf16" if _is_large(settings) and has_bf16(gpu) else "float32"
    if settings.is_module and not settings.imported:
        return "float32"
    if learns and tiles.BF16.runs_here:
        return "bf16"
    if not learns and _tolerates_int8(settings) and tile_for("int8"):
        return "int8"
    return "int16" if tile_for("int16") else "float32"


def _is_large(settings: ScorerSettings) -> bool:
    """A small network keeps a GPU waiting for Python, and autocast only adds to that."""
    if settings.name == CONFORMER:
        width, _, _ = settings.conformer_sizes()
        return width >= _WIDE_CONFORMER
    return bool(settings.imported)


def _tolerates_int8(settings: ScorerSettings) -> bool:
    """Parakeet does. wav2vec 2.0 gains little time, and its outputs move three times as far."""
    return bool(settings.imported) and json.loads(settings.origin.config).get("model_type", "").startswith("parakeet")


def runs_well(precision: Precision, gpu: Device | None) -> bool:
    if gpu is None:
        return precision == "float32" or tile_for(precision) is not None
    return precision == "float32" or (precision == "bf16" and has_bf16(gpu))
