"""A SIMD value for numba: LANES floats, integers or flags, as one LLVM vector.

LLVM maps it to whatever registers the CPU has. Arithmetic and comparisons work lane by lane, and a scalar
operand stands for that value in every lane. Arrays are C-contiguous, and are addressed by flat, unchecked indices.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16

Vector: TypeAlias = Any  # exists only inside compiled code
Typed: TypeAlias = Any  # what an intrinsic returns: a signature and its code generator

_I32 = ir.IntType(32)
_ELEMENTS = {types.float32: ir.FloatType(), types.int32: _I32, types.boolean: ir.IntType(1)}


class VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")

    @property
    def llvm(self) -> Any:
        return ir.VectorType(_ELEMENTS[self.dtype], LANES)


FLOATS = VectorType(types.float32)
INTS = VectorType(types.int32)
FLAGS = VectorType(types.boolean)


@register_model(VectorType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, kind.llvm)


def _constant(lanes: Iterable[int]) -> Any:
    return ir.Constant(INTS.llvm, list(lanes))


def _spread(context: Any, builder: Any, value: Any, given: Any, kind: VectorType) -> Any:
    if isinstance(given, VectorType):
        return value
    scalar = context.cast(builder, value, given, kind.dtype)
    first = builder.insert_element(ir.Constant(kind.llvm, ir.Undefined), scalar, _I32(0))
    return builder.shuffle_vector(first, first, _constant([0] * LANES))


def element_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    element = element_address(context, builder, array_type, array, index)
    return builder.bitcast(element, VectorType(array_type.dtype).llvm.as_pointer())


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def first_lanes(context: Any, builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _constant(range(LANES)), _spread(context, builder, count, types.intp, INTS))


@intrinsic
def splat(_: Any, value: Any) -> Typed:
    kind = FLOATS if isinstance(value, types.Float) else INTS
    return kind(value), lambda context, builder, _, args: _spread(context, builder, args[0], value, kind)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Typed:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args), align=4)

    return VectorType(array.dtype)(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Typed:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=4)

    return types.void(array, types.intp, VectorType(array.dtype)), generate


def prefetch_at(builder: Any, address: Any) -> None:
    address = builder.bitcast(address, ir.IntType(8).as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Typed:
    """Start bringing an element into the cache. It may lie past the end."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        prefetch_at(builder, element_address(context, builder, array, *args))

    return types.void(array, types.intp), generate


@intrinsic
def load_first(_: Any, array: Any, index: Any, count: Any, fill: Any) -> Typed:
    """Load `count` floats and touch no memory past them; the other lanes hold `fill`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = _address(context, builder, array, *args[:2])
        mask = first_lanes(context, builder, args[2])
        rest = _spread(context, builder, args[3], fill, FLOATS)
        return call(builder, f"llvm.masked.load.v{LANES}f32.p0", FLOATS.llvm, address, _I32(4), mask, rest)

    return FLOATS(array, types.intp, types.intp, fill), generate


@intrinsic
def store_first(_: Any, array: Any, index: Any, count: Any, vector: Any) -> Typed:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = _address(context, builder, array, *args[:2])
        mask = first_lanes(context, builder, args[2])
        call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), args[3], address, _I32(4), mask)

    return types.void(array, types.intp, types.intp, FLOATS), generate


@intrinsic
def gather(_: Any, array: Any, base: Any, indices: Any, first: Any) -> Typed:
    """Lane k holds `array[base + indices[first + k]]`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        values = element_address(context, builder, array, *args[:2])
        places = element_address(context, builder, indices, *args[2:])
        vector = ir.Constant(FLOATS.llvm, ir.Undefined)
        for lane in map(_I32, range(LANES)):
            place = builder.load(builder.gep(places, [lane]))
            vector = builder.insert_element(vector, builder.load(builder.gep(values, [place])), lane)
        return vector

    return FLOATS(array, types.intp, indices, types.intp), generate


def _lanewise(on_floats: Callable[..., Any] | None, on_ints: Callable[..., Any] | None, result: Any = None) -> Any:
    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Typed:
        kind = left if isinstance(left, VectorType) else right
        emit = on_floats if kind == FLOATS else on_ints
        if emit is None:
            return None

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = zip(args, signature.args, strict=True)
            return emit(builder, *(_spread(context, builder, value, given, kind) for value, given in operands))

        return (result or kind)(left, right), generate

    return operation


def _define(operation: Any, *operators: Any) -> None:
    def resolve(left: Any, right: Any) -> Any:
        if isinstance(left, VectorType) or isinstance(right, VectorType):
            return lambda left, right: operation(left, right)

    resolve.__annotations__ = {}  # numba wants the same signature as the lambda's
    for each in operators:
        overload(each)(resolve)


def _fusable(name: str) -> Callable[..., Any]:
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=("contract",))


def _less(builder: Any, left: Any, right: Any) -> Any:
    compare = builder.fcmp_ordered if left.type == FLOATS.llvm else builder.icmp_signed
    return compare("<", left, right)


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(_less(builder, left, right), right, left)


def _smaller(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(_less(builder, right, left), right, left)


_define(_lanewise(_fusable("fadd"), ir.IRBuilder.add), operator.add, operator.iadd)
_define(_lanewise(_fusable("fsub"), ir.IRBuilder.sub), operator.sub)
_define(_lanewise(_fusable("fmul"), ir.IRBuilder.mul), operator.mul)
_define(_lanewise(_fusable("fdiv"), None), operator.truediv)
_define(_lanewise(None, ir.IRBuilder.shl), operator.lshift)
_define(_lanewise(None, ir.IRBuilder.ashr), operator.rshift)
_define(_lanewise(None, ir.IRBuilder.and_), operator.and_)
_define(_lanewise(None, ir.IRBuilder.or_), operator.or_)
_define(_lanewise(_less, _less, FLAGS), operator.lt)

# Both keep a NaN in their first operand, and drop one in their second.
maximum = _lanewise(_larger, _larger)
minimum = _lanewise(_smaller, _smaller)


@intrinsic
def where(_: Any, flags: Any, chosen: Any, otherwise: Any) -> Typed:
    return chosen(FLAGS, chosen, chosen), lambda context, builder, _, args: builder.select(*args)


def _reinterpret(kind: VectorType) -> Any:
    @intrinsic
    def cast(_: Any, vector: Any) -> Typed:
        return kind(vector), lambda context, builder, _, args: builder.bitcast(args[0], kind.llvm)

    return cast


bits_of = _reinterpret(INTS)
from_bits = _reinterpret(FLOATS)


@intrinsic
def as_floats(_: Any, integers: Any) -> Typed:
    return FLOATS(INTS), lambda context, builder, _, args: builder.sitofp(args[0], FLOATS.llvm)


@intrinsic
def square_root(_: Any, vector: Any) -> Typed:
    return FLOATS(FLOATS), lambda context, builder, _, args: call(builder, f"llvm.sqrt.v{LANES}f32", FLOATS.llvm, *args)


def _slide(first: int) -> Any:
    @intrinsic
    def slide(_: Any, low: Any, high: Any) -> Typed:
        lanes = _constant(range(first, first + LANES))
        return low(low, high), lambda context, builder, _, args: builder.shuffle_vector(*args, lanes)

    return slide


# Of two neighbouring vectors (low, high): each lane's predecessor for high, and each lane's successor for low.
previous_lanes = _slide(LANES - 1)
next_lanes = _slide(1)


def _across_lanes(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(_: Any, vector: Any) -> Typed:
        def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
            value = args[0]
            distance = LANES
            while distance := distance // 2:
                partners = _constant(lane ^ distance for lane in range(LANES))
                value = combine(builder, value, builder.shuffle_vector(value, value, partners))
            return builder.extract_element(value, _I32(0))

        return vector.dtype(vector), generate

    return reduce


lane_sum = _across_lanes(ir.IRBuilder.fadd)
lane_max = _across_lanes(_larger)


@intrinsic
def lane_bits(_: Any, flags: Any) -> Typed:
    """Bit k is lane k's flag."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(LANES)), _I32)

    return types.int32(FLAGS), generate


@intrinsic
def transpose(_: Any, array: Any, index: Any) -> Typed:
    """In place, the square of LANES vectors that starts at `index`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        places = [builder.gep(_address(context, builder, array, *args), [_I32(row)]) for row in range(LANES)]
        rows = [builder.load(place, align=4) for place in places]
        half = LANES // 2
        zips = [_constant(first + lane // 2 + lane % 2 * LANES for lane in range(LANES)) for first in (0, half)]
        for _ in range(half.bit_length()):  # log2(LANES) perfect shuffles
            rows = [builder.shuffle_vector(rows[i], rows[i + half], lanes) for i in range(half) for lanes in zips]
        for place, row in zip(places, rows, strict=True):
            builder.store(row, place, align=4)

    return types.void(array, types.intp), generate
