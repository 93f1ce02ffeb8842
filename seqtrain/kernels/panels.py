"""Matrix products whose right-hand side has been packed into panels of LANES columns.

A tile of _ROWS x LANES sums stays in registers while one panel streams past, and the left is read where it lies.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from seqtrain.kernels.jit import kernel
from seqtrain.kernels.vector import LANES, Typed, call, element_address, first_lanes, prefetch, prefetch_at
from seqtrain.util.arrays import Floats, aligned_empty

_ROWS = 6  # twelve of AVX2's sixteen registers
_CACHED_VALUES = 1 << 17  # of panels, which stay in the second-level cache while all rows pass


def packed(matrix: Floats) -> Floats:
    """[K, N] as [panels, K, LANES], padded with zeros."""
    depth, columns = matrix.shape
    whole = matrix.shape[1] // LANES
    panels = aligned_empty(-(-columns // LANES), depth, LANES, dtype=matrix.dtype)
    panels[:whole] = matrix[:, : whole * LANES].reshape(depth, whole, LANES).swapaxes(0, 1)
    panels[whole:] = 0
    panels[whole:, :, : columns % LANES] = matrix[:, whole * LANES :]
    return panels


@intrinsic
def _tile(_: Any, left: Any, panels: Any, out: Any, row: Any, rows: Any, panel: Any, add: Any) -> Typed:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        left_at, panel_at, out_at = (
            lambda index, i=i: element_address(context, builder, signature.args[i], args[i], index) for i in range(3)
        )
        depth, pitch, width = (
            builder.extract_value(context.make_array(signature.args[i])(context, builder, args[i]).shape, 1)
            for i in range(3)
        )
        row, rows, panel, add = args[3:]
        vector = ir.VectorType(context.get_data_type(out.dtype), LANES)
        word = ir.IntType(32)
        index = row.type
        column = builder.mul(panel, index(LANES))
        mask = first_lanes(context, builder, builder.sub(width, column))
        kept = builder.select(add, mask, ir.Constant(mask.type, None))

        def masked(name: str, result: Any, *operands: Any) -> Any:
            return call(builder, f"llvm.masked.{name}.v{LANES}f{out.dtype.bitwidth}.p0", result, *operands)

        def tile(height: int) -> None:
            lines = [builder.add(row, index(r)) for r in range(height)]
            sums = [cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in lines]
            places = [out_at(builder.add(builder.mul(line, width), column)) for line in lines]
            for place in places:
                prefetch_at(builder, builder.gep(place, [index(LANES - 1)]))
            with cgutils.for_range(builder, depth) as loop:
                right = builder.bitcast(
                    panel_at(builder.add(builder.mul(column, pitch), builder.mul(loop.index, index(LANES)))),
                    vector.as_pointer(),
                )
                right = builder.load(right, align=4)
                for line, total in zip(lines, sums, strict=True):
                    scalar = builder.load(left_at(builder.add(builder.mul(line, depth), loop.index)))
                    spread = builder.insert_element(ir.Constant(vector, ir.Undefined), scalar, word(0))
                    spread = builder.shuffle_vector(spread, spread, ir.Constant(ir.VectorType(word, LANES), None))
                    product = builder.fmul(spread, right, flags=("contract",))
                    builder.store(builder.fadd(builder.load(total), product, flags=("contract",)), total)
            for place, total in zip(places, sums, strict=True):
                place = builder.bitcast(place, vector.as_pointer())
                before = masked("load", vector, place, word(4), kept, ir.Constant(vector, None))
                masked("store", ir.VoidType(), builder.fadd(before, builder.load(total)), place, word(4), mask)

        for height in range(1, _ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", rows, index(height))):
                tile(height)

    return types.void(left, panels, out, types.intp, types.intp, types.intp, types.boolean), generate


@kernel
def product_into(left: Floats, panels: Floats, out: Floats, add: bool) -> None:
    """left @ the matrix that was packed, in place of `out` or added to it. All are in C order."""
    rows, depth = left.shape
    tiles = (len(left) + _ROWS - 1) // _ROWS
    at_once = max(1, _CACHED_VALUES // (depth * LANES))
    for first in range(0, len(panels), at_once):
        count = min(at_once, len(panels) - first)
        top = 0
        ahead = (_ROWS * depth + count - 1) // count  # of the next tile's rows, to fetch during each panel
        for tile in range(tiles):
            bottom = (tile + 1) * rows // tiles  # of even heights, since a sliver would be slow
            for i in range(count):
                for place in range(i * ahead, (i + 1) * ahead, LANES):
                    prefetch(left, bottom * depth + place)
                _tile(left, panels, out, top, bottom - top, first + i, add)
            top = bottom
