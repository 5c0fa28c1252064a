"""A pass in Numba's compiler for users' own functions. `tests/envs/test_simulator.py` tries each rewrite."""

import functools
import inspect
from typing import Any

import numba
import numpy as np
from numba.core import ir
from numba.core.compiler import Compiler, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions, get_definition, guard
from numba.core.untyped_passes import IRProcessing
from numba.extending import overload


@register_pass(mutates_CFG=False, analysis_only=False)
class _Idioms(FunctionPass):
    """Rewrites what plain NumPy code is full of, and Numba refuses or gets wrong."""

    _name = "valuefn_idioms"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        code = state.func_ir
        for block in code.blocks.values():
            for statement in [*block.find_insts(ir.Assign)]:
                rewrite = _REWRITES.get(statement.value.op) if isinstance(statement.value, ir.Expr) else None
                if rewrite:
                    rewrite(functools.partial(guard, get_definition, code), block, statement)
        code._definitions = build_definitions(code.blocks)
        return True


def _plain_arguments(defined: Any, block: Any, statement: Any) -> None:
    """A list that is written out for NumPy becomes a tuple, which may mix kinds, and `int` a NumPy type.

    So does `float` when it is called, since Numba's takes no truth value.
    """
    call = statement.value
    function = defined(call.func)
    if isinstance(function, ir.Global) and function.value is float:
        function.value = np.float64
    owner = defined(function.value) if _is(function, "getattr") else None
    to_numpy = isinstance(owner, ir.Global) and getattr(owner.value, "__name__", "") == "numpy"
    for argument in (each for each in (*call.args, *dict(call.kws).values()) if each.is_temp):
        value = defined(argument)
        if isinstance(value, ir.Global) and any(value.value is kind for kind in (int, float, bool)):
            value.value = np.dtype(value.value).type
        elif to_numpy and _is(value, "build_list") and 0 < len(value.items) < 100:
            value.op = "build_tuple"


def _entry_as_attribute(defined: Any, block: Any, statement: Any) -> None:
    """`costs["order"]` becomes `costs.order`, where a module stands for the dictionary."""
    item = statement.value
    holder, key = defined(item.value), defined(item.index)
    if (
        isinstance(holder, ir.Global | ir.FreeVar)
        and inspect.ismodule(holder.value)
        and isinstance(key, ir.Const)
    ):
        statement.value = ir.Expr.getattr(item.value, str(key.value), item.loc)


def _checked_in_place(defined: Any, block: Any, statement: Any) -> None:
    """`a += b` first checks the shapes, since Numba would read past the end of a shorter `b`."""
    operation, loc = statement.value, statement.loc
    check, nothing = (block.scope.make_temp(loc) for _ in range(2))
    call, at = ir.Expr.call(check, [operation.lhs, operation.rhs], (), loc), block.body.index(statement)
    block.body[at:at] = ir.Assign(ir.Global("fits", _fits, loc), check, loc), ir.Assign(call, nothing, loc)


def _is(value: Any, operation: str) -> bool:
    return isinstance(value, ir.Expr) and value.op == operation


def _fits(target: Any, other: Any) -> None: ...


@overload(_fits, strict=False)
def _(target: Any, other: Any) -> Any:
    def check(target: Any, other: Any) -> None:
        for axis in range(1, other.ndim + 1):
            if other.shape[-axis] != 1 and other.shape[-axis] != target.shape[-axis]:
                raise ValueError

    arrays = all(isinstance(each, numba.types.Array) and each.ndim for each in (target, other))
    return check if arrays else lambda target, other: None


_REWRITES = {"call": _plain_arguments, "getitem": _entry_as_attribute, "inplace_binop": _checked_in_place}


class _Plain(Compiler):
    def define_pipelines(self) -> Any:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_Idioms, IRProcessing)
        passes.finalize()
        return [passes]


CHECKED = {"boundscheck": True, "forceinline": True, "pipeline_class": _Plain}
"""For users' own functions."""
