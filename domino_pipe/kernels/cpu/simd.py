"""Short vectors for Numba, whose auto-vectoriser leaves tree traversal scalar.

These lower to LLVM's portable vector types. Each lane follows IEEE arithmetic and, but for `multiply_add`, fuses
nothing, so it matches the scalar CUDA code bit for bit. A float beside a vector is broadcast.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES, SHORT_LANES = 8, 4
_HAS_AVX512 = "+avx512f" in (config.CPU_FEATURES or binding.get_host_cpu_features().flatten())
WIDE_LANES = 64 if _HAS_AVX512 else 16  # six such vectors stay in the registers


class Vector(types.Type):
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(name=f"{element}x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.element).get_value_type(), kind.lanes))


_FLOATS, _DOUBLES, _LINE = Vector(types.float32, LANES), Vector(types.float64, LANES // 2), Vector(types.float64, 16)
_WIDE, _INT = Vector(types.float32, WIDE_LANES), ir.IntType(32)


def _shuffled(builder: Any, value: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_INT, len(lanes)), lanes))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, wanted.element), _INT(0))
    return _shuffled(builder, first, [0] * wanted.lanes)


def _lanewise(emit: Callable[..., Any], gives_mask: bool = False) -> Any:
    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        kind = left if isinstance(left, Vector) else right

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(values, signature.args, strict=True)
            return emit(builder, *(_as_vector(context, builder, value, given, kind) for value, given in pairs))

        return (Vector(types.boolean, kind.lanes) if gives_mask else kind)(left, right), generate

    return operation


def _overload(python_operator: Any, operation: Any) -> None:
    @overload(python_operator, jit_options={"forceinline": True})
    def resolve(left: Any, right: Any) -> Any:
        def apply(left: Any, right: Any) -> Any:
            return operation(left, right)

        return apply if isinstance(left, Vector) or isinstance(right, Vector) else None


_overload(operator.add, _lanewise(lambda builder, a, b: builder.fadd(a, b)))
_overload(operator.sub, _lanewise(lambda builder, a, b: builder.fsub(a, b)))
_overload(operator.mul, _lanewise(lambda builder, a, b: builder.fmul(a, b)))
_overload(operator.truediv, _lanewise(lambda builder, a, b: builder.fdiv(a, b)))
below = _lanewise(lambda builder, a, b: builder.fcmp_ordered("<", a, b), gives_mask=True)
at_most = _lanewise(lambda builder, a, b: builder.fcmp_ordered("<=", a, b), gives_mask=True)
lesser = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
greater = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _llvm_function(name: str) -> Any:
    @intrinsic
    def operation(_: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _called(builder, f"llvm.{name}.v{vector.lanes}f{vector.element.bitwidth}", values[0].type, values)

        return vector(vector), generate

    return operation


magnitude, root, floor = _llvm_function("fabs"), _llvm_function("sqrt"), _llvm_function("floor")


def _loader(kind: Vector) -> Any:
    """Fills the lanes from a contiguous float array, at a flat offset, widening the items if they are narrower."""

    @intrinsic
    def operation(_: Any, array: Any, offset: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            data = context.make_array(array)(context, builder, values[0]).data
            stored = ir.VectorType(context.get_value_type(array.dtype), kind.lanes)
            items = builder.load(builder.bitcast(builder.gep(data, [values[1]]), stored.as_pointer()), align=4)
            return builder.fpext(items, context.get_value_type(kind))

        return kind(array, types.intp), generate

    return operation


load, load_doubles, load_line, load_wide = map(_loader, (_FLOATS, _DOUBLES, _LINE, _WIDE))
load_short = _loader(Vector(types.float32, SHORT_LANES))


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Writes the lanes into a contiguous array of their type, at a flat offset."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        builder.store(values[2], builder.bitcast(builder.gep(data, [values[1]]), values[2].type.as_pointer()), align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, vector), generate


def _called(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def running_sums(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value, step, lanes = values[0], 1, vector.lanes
        while step < lanes:
            # The upper half of each group of 2 * step lanes gains the lower half's total; the lower gains -0.
            sources = [index // step * step - 1 if index & step else lanes for index in range(lanes)]
            zeros, mask = ir.Constant(value.type, [-0.0] * lanes), ir.Constant(ir.VectorType(_INT, lanes), sources)
            value, step = builder.fadd(value, builder.shuffle_vector(value, zeros, mask)), 2 * step
        return value

    return vector(vector), generate


def _splatter(kind: Vector) -> Any:
    """Fills the lanes with one number."""

    @intrinsic
    def operation(_: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _as_vector(context, builder, values[0], value, kind)

        return kind(value), generate

    return operation


splat, splat_wide = _splatter(_FLOATS), _splatter(_WIDE)


@intrinsic
def multiply_add(_: Any, vector: Any, factor: Any, term: Any) -> Any:
    """In one instruction, where the processor has one."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = [_as_vector(context, builder, *pair, vector) for pair in zip(values, signature.args, strict=True)]
        return _called(builder, f"llvm.fmuladd.v{vector.lanes}f32", given[0].type, given)

    return vector(vector, factor, term), generate


@intrinsic
def two_to(_: Any, exponents: Any) -> Any:
    """For float32 lanes that hold whole numbers from -126 to 127."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = ir.VectorType(_INT, exponents.lanes)
        biased = builder.add(builder.fptosi(values[0], whole), ir.Constant(whole, [127] * exponents.lanes))
        return builder.bitcast(builder.shl(biased, ir.Constant(whole, [23] * exponents.lanes)), values[0].type)

    return exponents(exponents), generate


@intrinsic
def choose(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], values[1], _as_vector(context, builder, values[2], if_false, if_true))

    return if_true(mask, if_true, if_false), generate


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """A mask as an integer, with lane 0 in the lowest bit."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), generate


@intrinsic
def lowest_bit(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return vector.element(vector, types.intp), generate


@intrinsic
def least(_: Any, vector: Any) -> Any:
    """The smallest lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value, step = values[0], vector.lanes // 2
        while step:
            other = _shuffled(builder, value, [index ^ step for index in range(vector.lanes)])
            value, step = builder.select(builder.fcmp_ordered("<", value, other), value, other), step // 2
        return builder.extract_element(value, _INT(0))

    return vector.element(vector), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Starts loading an item of a contiguous array. An offset out of range does no harm."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        _called(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _INT(0), _INT(3), _INT(1)])
        return context.get_dummy_value()

    return types.void(array, types.intp), generate


@intrinsic
def array_at(_: Any, address: Any, shape: Any, dtype: Any) -> Any:
    """A contiguous view of memory that someone else keeps alive. `shape` is an int64, or a tuple of them."""
    ndim = len(shape) if isinstance(shape, types.BaseTuple) else 0
    kind = types.Array(dtype.dtype, ndim or 1, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        sizes = cgutils.unpack_tuple(builder, values[1]) if ndim else [values[1]]
        strides = [context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
        for size in reversed(sizes[1:]):
            strides.insert(0, builder.mul(size, strides[0]))
        data = builder.inttoptr(values[0], array.data.type)
        context.populate_array(array, data=data, shape=sizes, strides=strides, itemsize=strides[-1], meminfo=None)
        return array._getvalue()

    return kind(types.int64, types.UniTuple(types.intp, ndim) if ndim else types.intp, dtype), generate
