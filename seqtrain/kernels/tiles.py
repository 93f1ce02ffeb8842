"""The innermost loop of a matrix product: a tile of sums that stays in registers, in one of several precisions.

Both operands are 32-bit words. A word holds one float32, or two or four narrower values along the inner dimension.
At each step a row of words from the right meets one word of each left row, in every lane.

Integer operands have more words after their last: a row on the left has its scale, and so has a column on the right.

Bytes go in blocks of LANES words. A row has a scale for each block, so that an outlier coarsens only its neighbours.
Its bytes are unsigned, and a column has a word for each block from which the sum starts, to undo that offset.

Without VNNI, bytes are fast only while their sums stay in 16 bits. So such a tile sums a block in the two halves of
each word, and only then widens them. The sums wrap around on their way, and the scales make each end within 16 bits.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context as Typing
from numba.core.typing import Signature
from numba.extending import intrinsic

from seqtrain.kernels import cpu
from seqtrain.kernels.vector import LANES, Intrinsic, Operands, Typed, call, load_some, prefetch_at, store_some

Tag: TypeAlias = tuple[int, ...]  # its length is part of its type, and so picks a tile when a kernel is compiled
_Step: TypeAlias = Callable[[IRBuilder, Value, Value, Value], Value]  # the sums, left words and right words

_I32 = ir.IntType(32)
_WORDS = ir.VectorType(_I32, LANES)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)
_BYTES = ir.VectorType(ir.IntType(8), 4 * LANES)


class _BFloat(ir.Type):
    """llvmlite lacks this type, but LLVM knows its name."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


def _float32(builder: IRBuilder, sums: Value, left: Value, right: Value) -> Value:
    operands = (builder.bitcast(each, _FLOATS) for each in (left, right))
    return builder.fadd(sums, builder.fmul(*operands, flags=("contract",)), flags=("contract",))


def _bf16(builder: IRBuilder, sums: Value, left: Value, right: Value) -> Value:
    operands = (builder.bitcast(each, ir.VectorType(_BFloat(), 2 * LANES)) for each in (left, right))
    return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", _FLOATS, sums, *operands)


def _bf16_emulated(builder: IRBuilder, sums: Value, left: Value, right: Value) -> Value:
    """Do as the instruction does, the upper pair first, except that subnormal numbers are not flushed to zero."""
    upper = (builder.and_(each, _WORDS([-1 << 16] * LANES)) for each in (left, right))
    lower = (builder.shl(each, _WORDS([16] * LANES)) for each in (left, right))
    return _float32(builder, _float32(builder, sums, *upper), *lower)


def _bytes(builder: IRBuilder, sums: Value, left: Value, right: Value) -> Value:
    return call(builder, "llvm.x86.avx512.vpdpbusd.512", _WORDS, sums, left, right)


def _bytes_emulated(builder: IRBuilder, sums: Value, left: Value, right: Value) -> Value:
    """Multiply the left's unsigned bytes by the right's signed ones."""
    for shift in 0, 8, 16, 24:
        unsigned, signed = (builder.shl(each, _WORDS([shift] * LANES)) for each in (left, right))
        top = _WORDS([24] * LANES)
        sums = builder.add(sums, builder.mul(builder.lshr(unsigned, top), builder.ashr(signed, top)))
    return sums


def _in_halves(builder: IRBuilder, name: str, result: ir.VectorType, *operands: Value) -> Value:
    """Call an instruction of AVX2, whose registers hold half a vector."""
    count = operands[0].type.count // 2
    halves = []
    for first in 0, count:
        lanes = ir.VectorType(_I32, count)(list(range(first, first + count)))
        parts = (builder.shuffle_vector(each, each, lanes) for each in operands)
        halves.append(call(builder, name, ir.VectorType(result.element, result.count // 2), *parts))
    return builder.shuffle_vector(*halves, ir.VectorType(_I32, result.count)(list(range(result.count))))


def _byte_pairs(builder: IRBuilder, sums: Value, left: Value, right: Value) -> Value:
    operands = (builder.bitcast(each, _BYTES) for each in (left, right))
    return builder.add(sums, _in_halves(builder, "llvm.x86.avx2.pmadd.ub.sw", _SHORTS, *operands))


def _wide_byte_pairs(builder: IRBuilder, sums: Value, left: Value, right: Value) -> Value:
    operands = (builder.bitcast(each, _BYTES) for each in (left, right))
    return builder.add(sums, call(builder, "llvm.x86.avx512.pmaddubs.w.512", _SHORTS, *operands))


def _shorts(builder: IRBuilder, sums: Value, left: Value, right: Value) -> Value:
    operands = (builder.bitcast(each, _SHORTS) for each in (left, right))
    return builder.add(sums, _in_halves(builder, "llvm.x86.avx2.pmadd.wd", _WORDS, *operands))


def _wide_shorts(builder: IRBuilder, sums: Value, left: Value, right: Value) -> Value:
    operands = (builder.bitcast(each, _SHORTS) for each in (left, right))
    return builder.add(sums, call(builder, "llvm.x86.avx512.pmaddw.d.512", _WORDS, *operands))


def _shorts_fused(builder: IRBuilder, sums: Value, left: Value, right: Value) -> Value:
    return call(builder, "llvm.x86.avx512.vpdpwssd.512", _WORDS, sums, left, right)


@dataclass(frozen=True)
class Tile:
    step: _Step
    needs: str | None  # an instruction set
    rows: int
    columns: int
    per_word: int = 1  # values
    largest: int = 0  # of an integer value; 0 for floats
    left_offset: int = 0  # makes the left's integers unsigned
    widening: _Step | None = None  # adds up the halves of a word, if `step` sums in those

    @property
    def has_blocks(self) -> bool:
        return self.per_word == 4

    @property
    def sums_in_halves(self) -> bool:
        return self.widening is not None

    @cached_property
    def tag(self) -> Tag:
        return (0,) * (1 + _TILES.index(self))

    @property
    def runs_here(self) -> bool:
        return self.needs is None or cpu.has(self.needs)


# The sums take twelve of AVX2's sixteen registers, or sixteen of AVX-512's thirty-two.
FLOAT32 = Tile(_float32, None, 6, LANES)
WIDE_FLOAT32 = Tile(_float32, "avx512f", 8, 2 * LANES)
BF16 = Tile(_bf16, "avx512bf16", 8, 2 * LANES, per_word=2)
INT8 = Tile(_bytes, "avx512vnni", 8, 2 * LANES, per_word=4, largest=127, left_offset=128)
INT8_IN_HALVES = Tile(_byte_pairs, "avx2", 6, LANES, per_word=4, largest=127, left_offset=128, widening=_shorts)
WIDE_INT8_IN_HALVES = replace(INT8, step=_wide_byte_pairs, needs="avx512bw", widening=_wide_shorts)
INT16 = Tile(_shorts, "avx2", 6, LANES, per_word=2, largest=32767)
WIDE_INT16 = Tile(_wide_shorts, "avx512bw", 8, 2 * LANES, per_word=2, largest=32767)
FUSED_INT16 = replace(WIDE_INT16, step=_shorts_fused, needs="avx512vnni")
EMULATED_BF16 = replace(BF16, step=_bf16_emulated, needs=None)
EMULATED_INT8 = replace(INT8, step=_bytes_emulated, needs=None)

_TILES = (
    *(FLOAT32, WIDE_FLOAT32),
    *(BF16, EMULATED_BF16),
    *(INT16, WIDE_INT16, FUSED_INT16),
    *(INT8, INT8_IN_HALVES, WIDE_INT8_IN_HALVES, EMULATED_INT8),
)


def tile_of(tag: types.UniTuple) -> Tile:
    return _TILES[len(tag) - 1]


def _constant(field: str) -> Intrinsic:
    @intrinsic
    def read(_: Typing, tag: types.UniTuple) -> Typed:
        value = int(getattr(tile_of(tag), field))
        return types.intp(tag), lambda context, *_: context.get_constant(types.intp, value)

    return read


rows_of, columns_of, per_word_of, largest_of, left_offset_of, has_blocks, sums_in_halves = map(
    _constant, ("rows", "columns", "per_word", "largest", "left_offset", "has_blocks", "sums_in_halves")
)


class _TileCode:
    """Generates the code of `multiply_tile`, for each height."""

    def __init__(self, context: BaseContext, builder: IRBuilder, signature: Signature, args: Operands) -> None:
        self._context = context
        self._builder = builder
        self._tile = tile_of(signature.args[0])
        self._left, self._row_step, self._word_step = self._operand(signature.args[1], args[1])
        (self._right,) = self._operand(signature.args[2], args[2])
        self._out, self._out_step = self._operand(signature.args[3], args[3])
        _, self._width, self._depth = cgutils.unpack_tuple(builder, args[4])
        self._add = args[5]
        self._index = self._depth.type
        self._columns = range(0, self._tile.columns, LANES)

    def emit(self, height: int) -> None:
        builder = self._builder
        rows = range(height)
        for row in rows:
            for column in self._columns:
                prefetch_at(builder, self._out_at(row, column + LANES - 1))
        if self._tile.has_blocks:
            sums = self._sum_in_blocks(height)
        else:
            zero = _WORDS(None) if self._tile.largest else _FLOATS(None)
            sums = self._sum(height, [zero for _ in self._columns], self._index(0), self._depth)
        for row in rows:
            for column, total in zip(self._columns, sums[row], strict=True):
                self._write(row, column, builder.load(total))

    def _sum(self, height: int, starts: list[Value], first: Value, count: Value) -> list[list[Value]]:
        """Sum over some words. Gives the address of the result for each row and vector of columns."""
        builder = self._builder
        sums = [[cgutils.alloca_once_value(builder, start) for start in starts] for _ in range(height)]
        with cgutils.for_range(builder, count) as loop:
            word = builder.add(first, loop.index)
            rights = [self._right_at(word, column) for column in self._columns]
            for row, totals in enumerate(sums):
                left = self._left_at(row, word)
                for total, right in zip(totals, rights, strict=True):
                    builder.store(self._tile.step(builder, builder.load(total), left, right), total)
        return sums

    def _sum_in_blocks(self, height: int) -> list[list[Value]]:
        builder = self._builder
        size = self._index(LANES)
        widening = self._tile.widening
        sums = [[cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in self._columns] for _ in range(height)]
        with cgutils.for_range(builder, builder.udiv(self._depth, size)) as block:
            after_the_words = builder.add(self._depth, block.index)
            starts = (self._right_at(after_the_words, self._tile.columns + column) for column in self._columns)
            typed_starts = [builder.bitcast(each, _SHORTS if widening else _WORDS) for each in starts]
            parts = self._sum(height, typed_starts, builder.mul(block.index, size), size)
            for row in range(height):
                scale = self._left_at(row, after_the_words)
                for total, part in zip(sums[row], parts[row], strict=True):
                    integers = builder.load(part)
                    if widening:
                        integers = widening(builder, _WORDS(None), integers, _SHORTS([1] * _SHORTS.count))
                    builder.store(
                        _float32(builder, builder.load(total), builder.sitofp(integers, _FLOATS), scale), total
                    )
        return sums

    def _write(self, row: int, column: int, values: Value) -> None:
        builder = self._builder
        if self._tile.largest and not self._tile.has_blocks:
            row_scale = builder.bitcast(self._left_at(row, self._depth), _FLOATS)
            values = builder.fmul(builder.sitofp(values, _FLOATS), row_scale)
        if self._tile.largest:
            values = builder.fmul(values, builder.bitcast(self._right_at(self._depth, column), _FLOATS))
        place = builder.bitcast(self._out_at(row, column), _FLOATS.as_pointer())
        count = builder.sub(self._width, self._index(column))
        before = load_some(
            self._context, builder, place, builder.select(self._add, count, self._index(0)), _FLOATS(None)
        )
        store_some(self._context, builder, place, count, builder.fadd(before, values))

    def _operand(self, kind: types.Tuple, operand: Value) -> list[Value]:
        """Turn an array, an index into it and some steps, into an address and those steps."""
        array, start, *steps = cgutils.unpack_tuple(self._builder, operand)
        data = self._context.make_array(kind[0])(self._context, self._builder, array).data
        return [self._builder.gep(self._builder.bitcast(data, _I32.as_pointer()), [start]), *steps]

    def _left_at(self, row: int, word: Value) -> Value:
        builder = self._builder
        place = builder.add(builder.mul(self._index(row), self._row_step), builder.mul(word, self._word_step))
        first = builder.insert_element(_WORDS(ir.Undefined), builder.load(builder.gep(self._left, [place])), _I32(0))
        return builder.shuffle_vector(first, first, _WORDS(None))

    def _right_at(self, word: Value, column: int) -> Value:
        builder = self._builder
        place = builder.add(builder.mul(word, self._index(self._tile.columns)), self._index(column))
        return builder.load(builder.bitcast(builder.gep(self._right, [place]), _WORDS.as_pointer()), align=4)

    def _out_at(self, row: int, column: int) -> Value:
        builder = self._builder
        return builder.gep(self._out, [builder.add(builder.mul(self._index(row), self._out_step), self._index(column))])


@intrinsic
def multiply_tile(
    _: Typing,
    tag: types.UniTuple,
    left: types.Tuple,
    right: types.Tuple,
    out: types.Tuple,
    size: types.UniTuple,
    add: types.Boolean,
) -> Typed:
    """Compute one tile of left @ right, in place of `out` or added to it.

    `left` is (array, start, step to the next row, step to the next word), `right` is (array, start of a panel), and
    `out` is (array, start, step to the next row). `size` is (rows, columns left in `out`, words).
    """

    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, args: Operands) -> None:
        code = _TileCode(context, builder, signature, args)
        wanted = builder.extract_value(args[4], 0)
        for height in range(1, tile_of(tag).rows + 1):
            with builder.if_then(builder.icmp_signed("==", wanted, wanted.type(height))):
                code.emit(height)

    return types.void(tag, left, right, out, types.UniTuple(types.intp, 3), types.boolean), generate
