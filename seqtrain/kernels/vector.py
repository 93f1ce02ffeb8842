"""A SIMD value for numba: some floats, integers or flags, as one LLVM vector.

LLVM maps it to whatever registers the CPU has. Arithmetic and comparisons work lane by lane, and a scalar
operand stands for that value in every lane. Arrays are C-contiguous, and are addressed by flat, unchecked indices.
A vector has LANES lanes, unless it is made `like` a narrower one.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context as Typing
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16

Vector: TypeAlias = Any  # exists only inside compiled code
Operands: TypeAlias = Sequence[Value]
Generator: TypeAlias = Callable[[BaseContext, IRBuilder, Signature, Operands], Value | None]
Typed: TypeAlias = tuple[Signature, Generator]  # what an intrinsic returns
Intrinsic: TypeAlias = Callable[..., Vector]  # what a kernel calls
_Instruction: TypeAlias = Callable[[IRBuilder, Value, Value], Value]

_I32 = ir.IntType(32)
_ELEMENTS = {
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
    types.int32: _I32,
    types.boolean: ir.IntType(1),
}


class VectorType(types.Type):
    def __init__(self, dtype: types.Type, lanes: int = LANES) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Vector({dtype} x {lanes})")

    @property
    def llvm(self) -> ir.VectorType:
        return ir.VectorType(_ELEMENTS[self.dtype], self.lanes)

    def of(self, dtype: types.Type) -> "VectorType":
        """Give the type with as many lanes of another element."""
        return VectorType(dtype, self.lanes)


FLOATS = VectorType(types.float32)


@register_model(VectorType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: VectorType) -> None:
        super().__init__(manager, kind, kind.llvm)


# Building blocks of the code generators.


def _constant(lanes: Iterable[int]) -> Value:
    values = list(lanes)
    return ir.Constant(ir.VectorType(_I32, len(values)), values)


def _spread(context: BaseContext, builder: IRBuilder, value: Value, given: types.Type, kind: VectorType) -> Value:
    """Put a scalar in every lane. A vector stays as it is."""
    if isinstance(given, VectorType):
        return value
    scalar = context.cast(builder, value, given, kind.dtype)
    first = builder.insert_element(ir.Constant(kind.llvm, ir.Undefined), scalar, _I32(0))
    return builder.shuffle_vector(first, first, _constant([0] * kind.lanes))


def element_address(context: BaseContext, builder: IRBuilder, kind: types.Array, array: Value, index: Value) -> Value:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def _address(context: BaseContext, builder: IRBuilder, signature: Signature, args: Operands, kind: VectorType) -> Value:
    """Point at the vector that the first two arguments name: an array, and an index into it."""
    element = element_address(context, builder, signature.args[0], args[0], args[1])
    return builder.bitcast(element, kind.llvm.as_pointer())


def call(builder: IRBuilder, name: str, result: ir.Type, *args: Value) -> Value:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def first_lanes(context: BaseContext, builder: IRBuilder, count: Value, lanes: int = LANES) -> Value:
    """Make the mask of the first `count` lanes."""
    limit = _spread(context, builder, count, types.intp, VectorType(types.int32, lanes))
    return builder.icmp_signed("<", _constant(range(lanes)), limit)


def prefetch_at(builder: IRBuilder, address: Value) -> None:
    address = builder.bitcast(address, ir.IntType(8).as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))


# Making vectors.


def _splat(value: types.Type, lanes: int, *others: types.Type) -> Typed:
    kind = VectorType(types.float32 if isinstance(value, types.Float) else types.int32, lanes)
    return kind(value, *others), lambda context, builder, _, args: _spread(context, builder, args[0], value, kind)


@intrinsic
def splat(_: Typing, value: types.Number) -> Typed:
    return _splat(value, LANES)


@intrinsic
def splat_like(_: Typing, value: types.Number, like: VectorType | types.UniTuple) -> Typed:
    """Make as many lanes as a vector has. A tuple's length is part of its type, so it can set a kernel's width."""
    return _splat(value, like.lanes if isinstance(like, VectorType) else like.count, like)


# Loads and stores.


def _load(kind: VectorType) -> Generator:
    return lambda context, builder, signature, args: builder.load(
        _address(context, builder, signature, args, kind), align=4
    )


@intrinsic
def load(_: Typing, array: types.Array, index: types.Integer) -> Typed:
    kind = VectorType(array.dtype)
    return kind(array, types.intp), _load(kind)


@intrinsic
def load_like(_: Typing, array: types.Array, index: types.Integer, like: VectorType) -> Typed:
    kind = like.of(array.dtype)
    return kind(array, types.intp, like), _load(kind)


@intrinsic
def store(_: Typing, array: types.Array, index: types.Integer, vector: VectorType) -> Typed:
    kind = vector.of(array.dtype)

    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, args: Operands) -> None:
        builder.store(args[2], _address(context, builder, signature, args, kind), align=4)

    return types.void(array, types.intp, kind), generate


@intrinsic
def prefetch(_: Typing, array: types.Array, index: types.Integer) -> Typed:
    """Start bringing an element into the cache. It may lie past the end."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, args: Operands) -> None:
        prefetch_at(builder, element_address(context, builder, array, *args))

    return types.void(array, types.intp), generate


def _masked(operation: str, kind: ir.VectorType) -> str:
    return f"llvm.masked.{operation}.v{kind.count}{kind.element.intrinsic_name}.p0"


def load_some(context: BaseContext, builder: IRBuilder, address: Value, count: Value, rest: Value) -> Value:
    """Load the first `count` lanes, and take the others from `rest`."""
    mask = first_lanes(context, builder, count, rest.type.count)
    return call(builder, _masked("load", rest.type), rest.type, address, _I32(4), mask, rest)


def store_some(context: BaseContext, builder: IRBuilder, address: Value, count: Value, vector: Value) -> None:
    """Store the first `count` lanes. A whole vector avoids the mask, which costs some CPUs ten times as much."""
    lanes = vector.type.count
    with builder.if_else(builder.icmp_signed(">=", count, count.type(lanes)), likely=True) as (whole, part):
        with whole:
            builder.store(vector, address, align=4)
        with part:
            mask = first_lanes(context, builder, count, lanes)
            call(builder, _masked("store", vector.type), ir.VoidType(), vector, address, _I32(4), mask)


@intrinsic
def load_first(_: Typing, array: types.Array, index: types.Integer, count: types.Integer, fill: types.Type) -> Typed:
    """Load `count` floats and touch no memory past them. The other lanes hold `fill`, a scalar or a vector."""
    kind = fill if isinstance(fill, VectorType) else VectorType(array.dtype)

    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, args: Operands) -> Value:
        address = _address(context, builder, signature, args, kind)
        return load_some(context, builder, address, args[2], _spread(context, builder, args[3], fill, kind))

    return kind(array, types.intp, types.intp, fill), generate


@intrinsic
def store_first(_: Typing, array: types.Array, index: types.Integer, count: types.Integer, vector: VectorType) -> Typed:
    kind = vector.of(array.dtype)

    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, args: Operands) -> None:
        store_some(context, builder, _address(context, builder, signature, args, kind), args[2], args[3])

    return types.void(array, types.intp, types.intp, kind), generate


@intrinsic
def gather(_: Typing, array: types.Array, base: types.Integer, indices: types.Array, first: types.Integer) -> Typed:
    """Fill lane k with `array[base + indices[first + k]]`."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, args: Operands) -> Value:
        values = element_address(context, builder, array, *args[:2])
        places = element_address(context, builder, indices, *args[2:])
        vector = ir.Constant(FLOATS.llvm, ir.Undefined)
        for lane in map(_I32, range(LANES)):
            place = builder.load(builder.gep(places, [lane]))
            vector = builder.insert_element(vector, builder.load(builder.gep(values, [place])), lane)
        return vector

    return FLOATS(array, types.intp, indices, types.intp), generate


# Lane by lane.


class _Lanewise(NamedTuple):
    """An operation on two vectors, or on a vector and a scalar."""

    on_floats: _Instruction | None
    on_ints: _Instruction | None
    gives: types.Type | None = None  # by default, the operands' element

    def result_type(self, left: types.Type, right: types.Type) -> VectorType | None:
        kind = _vector_among(left, right)
        return kind.of(self.gives or kind.dtype) if kind and self._instruction(kind) else None

    def generate(self, context: BaseContext, builder: IRBuilder, signature: Signature, args: Operands) -> Value:
        kind = _vector_among(*signature.args)
        operands = zip(args, signature.args, strict=True)
        spread = (_spread(context, builder, value, given, kind) for value, given in operands)
        return self._instruction(kind)(builder, *spread)

    def _instruction(self, kind: VectorType) -> Any:
        return self.on_floats if isinstance(kind.dtype, types.Float) else self.on_ints


def _vector_among(*kinds: types.Type) -> Any:
    return next((each for each in kinds if isinstance(each, VectorType)), None)


def _define(operation: _Lanewise, *functions: Callable[..., object]) -> None:
    """Emit the instruction where it is called. With `overload`, numba would compile a function for each use."""
    for function in functions:
        type_callable(function)(lambda _: operation.result_type)
        for operands in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
            lower_builtin(function, *operands)(operation.generate)


def _fusable(name: str) -> _Instruction:
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=("contract",))


def _less(builder: IRBuilder, left: Value, right: Value) -> Value:
    compare = builder.icmp_signed if left.type.element == _I32 else builder.fcmp_ordered
    return compare("<", left, right)


def _larger(builder: IRBuilder, left: Value, right: Value) -> Value:
    return builder.select(_less(builder, left, right), right, left)


def _smaller(builder: IRBuilder, left: Value, right: Value) -> Value:
    return builder.select(_less(builder, right, left), right, left)


_define(_Lanewise(_fusable("fadd"), IRBuilder.add), operator.add, operator.iadd)
_define(_Lanewise(_fusable("fsub"), IRBuilder.sub), operator.sub)
_define(_Lanewise(_fusable("fmul"), IRBuilder.mul), operator.mul)
_define(_Lanewise(_fusable("fdiv"), None), operator.truediv)
_define(_Lanewise(None, IRBuilder.shl), operator.lshift)
_define(_Lanewise(None, IRBuilder.ashr), operator.rshift)
_define(_Lanewise(None, IRBuilder.and_), operator.and_)
_define(_Lanewise(None, IRBuilder.or_), operator.or_)
_define(_Lanewise(_less, _less, types.boolean), operator.lt)


def maximum(left: Vector, right: Vector) -> Vector:
    """Like `minimum`, it keeps a NaN in its first operand, and drops one in its second."""
    raise NotImplementedError


def minimum(left: Vector, right: Vector) -> Vector:
    raise NotImplementedError


_define(_Lanewise(_larger, _larger), maximum)
_define(_Lanewise(_smaller, _smaller), minimum)


@intrinsic
def where(_: Typing, flags: VectorType, chosen: types.Type, otherwise: VectorType) -> Typed:
    """Choose lane by lane. `chosen` may be a scalar."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, args: Operands) -> Value:
        return builder.select(args[0], _spread(context, builder, args[1], chosen, otherwise), args[2])

    return otherwise(flags, chosen, otherwise), generate


def _reinterpret(dtype: types.Type) -> Intrinsic:
    @intrinsic
    def cast(_: Typing, vector: VectorType) -> Typed:
        kind = vector.of(dtype)
        return kind(vector), lambda context, builder, _, args: builder.bitcast(args[0], kind.llvm)

    return cast


bits_of = _reinterpret(types.int32)
from_bits = _reinterpret(types.float32)


@intrinsic
def as_floats(_: Typing, vector: VectorType) -> Typed:
    """Convert integers or float64 to float32."""
    kind = vector.of(types.float32)
    convert = IRBuilder.fptrunc if vector.dtype == types.float64 else IRBuilder.sitofp
    return kind(vector), lambda context, builder, _, args: convert(builder, args[0], kind.llvm)


@intrinsic
def square_root(_: Typing, vector: VectorType) -> Typed:
    name = f"llvm.sqrt.v{vector.lanes}f32"
    return vector(vector), lambda context, builder, _, args: call(builder, name, vector.llvm, *args)


# Across lanes.


def _slide(first: int) -> Intrinsic:
    @intrinsic
    def slide(_: Typing, low: VectorType, high: VectorType) -> Typed:
        lanes = _constant(range(first, first + LANES))
        return low(low, high), lambda context, builder, _, args: builder.shuffle_vector(*args, lanes)

    return slide


# Of two neighbouring vectors (low, high): each lane's predecessor for high, and each lane's successor for low.
previous_lanes = _slide(LANES - 1)
next_lanes = _slide(1)


def _across_lanes(combine: _Instruction) -> Intrinsic:
    @intrinsic
    def reduce(_: Typing, vector: VectorType) -> Typed:
        def generate(context: BaseContext, builder: IRBuilder, _: Signature, args: Operands) -> Value:
            value = args[0]
            distance = vector.lanes
            while distance := distance // 2:
                partners = _constant(lane ^ distance for lane in range(vector.lanes))
                value = combine(builder, value, builder.shuffle_vector(value, value, partners))
            return builder.extract_element(value, _I32(0))

        return vector.dtype(vector), generate

    return reduce


lane_sum = _across_lanes(IRBuilder.fadd)
lane_max = _across_lanes(_larger)


@intrinsic
def lane_bits(_: Typing, flags: VectorType) -> Typed:
    """Set bit k to lane k's flag."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, args: Operands) -> Value:
        return builder.zext(builder.bitcast(args[0], ir.IntType(flags.lanes)), _I32)

    return types.int32(flags), generate


def _transpose(kind: VectorType) -> Generator:
    """Transpose each block of four by four, and then the blocks. Shuffles within a block are the cheap ones."""
    lanes = kind.lanes

    def within_blocks(*pattern: int) -> Value:
        return _constant(block + lane for block in range(0, lanes, 4) for lane in pattern)

    zips = within_blocks(0, lanes, 1, lanes + 1), within_blocks(2, lanes + 2, 3, lanes + 3)
    halves = within_blocks(0, 1, lanes, lanes + 1), within_blocks(2, 3, lanes + 2, lanes + 3)

    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, args: Operands) -> None:
        square = _address(context, builder, signature, args, kind)
        places = [builder.gep(square, [_I32(row)]) for row in range(lanes)]
        rows = [builder.load(place, align=4) for place in places]
        for first in range(0, lanes, 4):
            a, b, c, d = rows[first : first + 4]
            pairs = [(builder.shuffle_vector(a, b, each), builder.shuffle_vector(c, d, each)) for each in zips]
            rows[first : first + 4] = [builder.shuffle_vector(*pair, half) for pair in pairs for half in halves]
        for distance in (each for each in (4, 8) if each < lanes):
            upper = _constant(lanes + lane - distance if lane & distance else lane for lane in range(lanes))
            lower = _constant(lanes + lane if lane & distance else lane + distance for lane in range(lanes))
            for row in (each for each in range(lanes) if not each & distance):
                pair = rows[row], rows[row + distance]
                rows[row] = builder.shuffle_vector(*pair, upper)
                rows[row + distance] = builder.shuffle_vector(*pair, lower)
        for place, values in zip(places, rows, strict=True):
            builder.store(values, place, align=4)

    return generate


@intrinsic
def transpose(_: Typing, array: types.Array, index: types.Integer) -> Typed:
    """Transpose in place the square of vectors that starts at `index`."""
    return types.void(array, types.intp), _transpose(VectorType(array.dtype))


@intrinsic
def transpose_like(_: Typing, array: types.Array, index: types.Integer, like: VectorType) -> Typed:
    return types.void(array, types.intp, like), _transpose(like.of(array.dtype))
