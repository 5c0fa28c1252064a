"""Raw memory in compiled code: calling a C function by its address, and room on the stack."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def call_at(_: Any, address: Any, number: Any, arrays: Any) -> Any:
    """Call `int64 f(int64, void *, ...)` with a number, and the data of each array in a tuple."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole, pointer = ir.IntType(64), context.get_value_type(types.voidptr)
        held = (
            context.make_array(kind)(context, builder, builder.extract_value(arguments[2], j))
            for j, kind in enumerate(arrays)
        )
        data = [builder.bitcast(array.data, pointer) for array in held]
        kind = ir.FunctionType(whole, [whole, *[pointer] * len(data)])
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [arguments[1], *data])

    return types.int64(types.intp, types.int64, arrays), build


@intrinsic(prefer_literal=True)
def on_stack(_: Any, count: Any) -> Any:
    """Room for a constant number of doubles until the caller returns. A few of them stay in registers."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        room = cgutils.alloca_once(builder, ir.ArrayType(ir.DoubleType(), count.literal_value))
        return builder.bitcast(room, context.get_value_type(types.voidptr))

    return types.voidptr(count), build


@intrinsic
def pointer_to(_: Any, address: Any, kind: Any) -> Any:
    """An address as a pointer to numbers of this kind, such as `np.float64`. It can be indexed."""
    pointer = types.CPointer(kind.instance_type)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(types.intp, kind), build
