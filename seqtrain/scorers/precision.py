"""The precision of a built-in scorer's products, and what this CPU offers. Sums, weights and criteria stay float32."""

import os
from typing import Literal

from seqtrain.kernels import tiles
from seqtrain.kernels.tiles import Tile

Precision = Literal["float32", "bf16", "int16", "int8"]

_EMULATION = "SEQTRAIN_EMULATE_PRECISION"
_FASTEST_FIRST = {
    "float32": (tiles.WIDE_FLOAT32, tiles.FLOAT32),
    "bf16": (tiles.BF16,),
    "int16": (tiles.FUSED_INT16, tiles.WIDE_INT16, tiles.INT16),
    "int8": (tiles.INT8, tiles.INT8_IN_WIDE_SHORTS, tiles.INT8_IN_SHORTS),
}
_EMULATED = {"bf16": tiles.EMULATED_BF16, "int8": tiles.EMULATED_INT8}


def tile_for(precision: Precision) -> Tile | None:
    """Choose the tile that computes in this precision, if the CPU has the instructions for one."""
    if os.environ.get(_EMULATION) and precision in _EMULATED:
        return _EMULATED[precision]
    return next((tile for tile in _FASTEST_FIRST[precision] if tile.runs_here), None)


def float32_tile() -> Tile:
    return tile_for("float32") or tiles.FLOAT32


def fastest_for_training() -> Precision:
    return "bf16" if tile_for("bf16") else "int16" if tile_for("int16") else "float32"
