"""A constant list in compiled code. Numba takes it as a tuple, and its type remembers that it was a list.

The two differ as an index: `grid[[0, 1]]` is two rows, and `grid[(0, 1)]` one number.
"""

from typing import Any

from numba import types
from numba.core.datamodel.models import UniTupleModel
from numba.extending import intrinsic, register_model, typeof_impl


class FrozenList(tuple[Any, ...]):
    __slots__ = ()


class FrozenListType(types.UniTuple):
    def __init__(self, dtype: Any, count: int) -> None:
        super().__init__(dtype, count)
        self.name = f"FrozenList({dtype} x {count})"


register_model(FrozenListType)(UniTupleModel)


@typeof_impl.register(FrozenList)
def _(items: FrozenList, context: Any) -> Any:
    plain = typeof_impl(tuple(items), context)
    return FrozenListType(plain.dtype, plain.count) if isinstance(plain, types.UniTuple) else plain


@intrinsic
def as_frozen_list(_: Any, items: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        context.nrt.incref(builder, plain, arguments[0])
        return arguments[0]

    plain = types.UniTuple(types.unliteral(items[0]), len(items))
    return FrozenListType(plain.dtype, plain.count)(plain), build
