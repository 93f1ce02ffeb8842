"""Matrix products whose right-hand side has been packed into panels of LANES columns.

A tile of _ROWS x LANES sums stays in registers while one panel streams past, and the left is read where it lies.
"""

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context as Typing
from numba.core.typing import Signature
from numba.extending import intrinsic

from seqtrain.kernels.jit import kernel
from seqtrain.kernels.vector import LANES, Operands, Typed, call, first_lanes, prefetch, prefetch_at
from seqtrain.util.arrays import Floats, aligned_empty

_I32 = ir.IntType(32)
_ROWS = 6  # twelve of AVX2's sixteen registers
_CACHED_VALUES = 1 << 17  # of panels, which stay in the second-level cache while all rows pass


def packed(matrix: Floats) -> Floats:
    """Lay out [K, N] as [panels, K, LANES], padded with zeros."""
    depth, columns = matrix.shape
    whole = matrix.shape[1] // LANES
    panels = aligned_empty(-(-columns // LANES), depth, LANES, dtype=matrix.dtype)
    panels[:whole] = matrix[:, : whole * LANES].reshape(depth, whole, LANES).swapaxes(0, 1)
    panels[whole:] = 0
    panels[whole:, :, : columns % LANES] = matrix[:, whole * LANES :]
    return panels


class _TileCode:
    """Generates `out[row:, panel's columns] (+)= left[row:] @ panels[panel]` for a tile of a fixed height."""

    def __init__(self, context: BaseContext, builder: IRBuilder, signature: Signature, args: Operands) -> None:
        self._builder = builder
        left, panels, out = (context.make_array(signature.args[i])(context, builder, args[i]) for i in range(3))
        self._left = left.data
        self._panels = panels.data
        self._out = out.data
        self._depth = builder.extract_value(left.shape, 1)
        self._pitch = builder.extract_value(panels.shape, 1)
        self._width = builder.extract_value(out.shape, 1)
        self._row, _, panel, add = args[3:]
        self._index = self._row.type
        self._column = builder.mul(panel, self._index(LANES))
        self._written = first_lanes(context, builder, builder.sub(self._width, self._column))
        self._added_to = builder.select(add, self._written, ir.Constant(self._written.type, None))
        element = signature.args[2].dtype
        self._vector = ir.VectorType(context.get_data_type(element), LANES)
        self._suffix = f"v{LANES}f{element.bitwidth}.p0"

    def emit(self, height: int) -> None:
        builder = self._builder
        zero = ir.Constant(self._vector, None)
        rows = [builder.add(self._row, self._index(i)) for i in range(height)]
        sums = [cgutils.alloca_once_value(builder, zero) for _ in rows]
        places = [self._at(self._out, row, self._width, self._column) for row in rows]
        for place in places:
            prefetch_at(builder, builder.gep(place, [self._index(LANES - 1)]))

        with cgutils.for_range(builder, self._depth) as loop:
            in_panel = self._at(self._panels, self._column, self._pitch, builder.mul(loop.index, self._index(LANES)))
            right = builder.load(builder.bitcast(in_panel, self._vector.as_pointer()), align=4)
            for row, total in zip(rows, sums, strict=True):
                left = self._in_every_lane(builder.load(self._at(self._left, row, self._depth, loop.index)))
                product = builder.fmul(left, right, flags=("contract",))
                builder.store(builder.fadd(builder.load(total), product, flags=("contract",)), total)

        for place, total in zip(places, sums, strict=True):
            place = builder.bitcast(place, self._vector.as_pointer())
            before = call(
                builder, f"llvm.masked.load.{self._suffix}", self._vector, place, _I32(4), self._added_to, zero
            )
            after = builder.fadd(before, builder.load(total))
            call(builder, f"llvm.masked.store.{self._suffix}", ir.VoidType(), after, place, _I32(4), self._written)

    def _at(self, data: Value, row: Value, stride: Value, offset: Value) -> Value:
        return self._builder.gep(data, [self._builder.add(self._builder.mul(row, stride), offset)])

    def _in_every_lane(self, scalar: Value) -> Value:
        first = self._builder.insert_element(ir.Constant(self._vector, ir.Undefined), scalar, _I32(0))
        return self._builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_I32, LANES), None))


@intrinsic
def _tile(
    _: Typing,
    left: types.Array,
    panels: types.Array,
    out: types.Array,
    row: types.Integer,
    rows: types.Integer,
    panel: types.Integer,
    add: types.Boolean,
) -> Typed:
    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, args: Operands) -> None:
        code = _TileCode(context, builder, signature, args)
        wanted = args[4]
        for height in range(1, _ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", wanted, wanted.type(height))):
                code.emit(height)

    return types.void(left, panels, out, types.intp, types.intp, types.intp, types.boolean), generate


@kernel
def product_into(left: Floats, panels: Floats, out: Floats, add: bool) -> None:
    """Compute left @ the matrix that was packed, in place of `out` or added to it. All are in C order."""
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
