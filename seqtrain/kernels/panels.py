"""Matrix products with a right-hand side that is packed once and used many times.

BLAS packs both sides in every call, which takes a third of the time when the left has few rows. Here the right is
cut into panels of LANES columns, and a tile of _ROWS x LANES sums stays in registers while one panel streams past.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from seqtrain.arrays import Floats, aligned_empty
from seqtrain.kernels.jit import kernel
from seqtrain.kernels.vector import LANES, Typed, element_address, first_lanes

_ROWS = 6  # twelve of AVX2's sixteen registers
_BLOCK = 16  # tiles whose rows stay in the cache while all panels pass


def packed(matrix: Floats) -> Floats:
    """[K, N] as [panels, K, LANES], padded with zeros."""
    (depth, columns), whole = matrix.shape, matrix.shape[1] // LANES
    panels = aligned_empty(-(-columns // LANES), depth, LANES, dtype=matrix.dtype)
    panels[:whole] = matrix[:, : whole * LANES].reshape(depth, whole, LANES).swapaxes(0, 1)
    panels[whole:] = 0
    panels[whole:, :, : columns % LANES] = matrix[:, whole * LANES :]
    return panels


@intrinsic
def _add_tile(_: Any, left: Any, panel: Any, out: Any, row: Any, rows: Any, column: Any) -> Typed:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        left_at, panel_at, out_at = (
            lambda index, i=i: element_address(context, builder, signature.args[i], args[i], index) for i in range(3)
        )
        depth, width = (
            builder.extract_value(context.make_array(signature.args[i])(context, builder, args[i]).shape, 1)
            for i in (0, 2)
        )
        row, rows, column = args[3:]
        vector, word, index = ir.VectorType(context.get_data_type(out.dtype), LANES), ir.IntType(32), row.type
        mask = first_lanes(context, builder, builder.sub(width, column))

        def masked(name: str, result: Any, *operands: Any) -> Any:
            function = ir.FunctionType(result, [each.type for each in operands])
            name = f"llvm.masked.{name}.v{LANES}f{out.dtype.bitwidth}.p0"
            return builder.call(cgutils.get_or_insert_function(builder.module, function, name), operands)

        def tile(height: int) -> None:
            lines = [builder.add(row, index(r)) for r in range(height)]
            sums = [cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in lines]
            with cgutils.for_range(builder, depth) as loop:
                right = builder.bitcast(panel_at(builder.mul(loop.index, index(LANES))), vector.as_pointer())
                right = builder.load(right, align=4)
                for line, total in zip(lines, sums, strict=True):
                    scalar = builder.load(left_at(builder.add(builder.mul(line, depth), loop.index)))
                    spread = builder.insert_element(ir.Constant(vector, ir.Undefined), scalar, word(0))
                    spread = builder.shuffle_vector(spread, spread, ir.Constant(ir.VectorType(word, LANES), None))
                    product = builder.fmul(spread, right, flags=("contract",))
                    builder.store(builder.fadd(builder.load(total), product, flags=("contract",)), total)
            for line, total in zip(lines, sums, strict=True):
                place = builder.bitcast(out_at(builder.add(builder.mul(line, width), column)), vector.as_pointer())
                before = masked("load", vector, place, word(4), mask, ir.Constant(vector, None))
                masked("store", ir.VoidType(), builder.fadd(before, builder.load(total)), place, word(4), mask)

        for height in range(1, _ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", rows, index(height))):
                tile(height)

    return types.void(left, panel, out, types.intp, types.intp, types.intp), generate


@kernel
def add_product(left: Floats, panels: Floats, out: Floats) -> None:
    """out += left @ the matrix that was packed. All are in C order."""
    tiles = (len(left) + _ROWS - 1) // _ROWS
    for block in range(0, tiles, _BLOCK):
        for number, panel in enumerate(panels):
            for tile in range(block, min(block + _BLOCK, tiles)):
                top, bottom = tile * len(left) // tiles, (tile + 1) * len(left) // tiles  # a sliver would be slow
                _add_tile(left, panel, out, top, bottom - top, number * LANES)
