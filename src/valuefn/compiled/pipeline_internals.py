"""Numba's compiler for users' own functions, with passes that make them mean what they mean in Python.

`tests/compiled/` tries each rewrite.
"""

import functools
import inspect
from typing import Any

import numpy as np
from numba.core import ir
from numba.core.compiler import Compiler, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions, get_definition, guard
from numba.core.untyped_passes import IRProcessing, LiteralPropagationSubPipelinePass

from valuefn.compiled.named_internals import NAMED, rewrite_named
from valuefn.compiled.rewriting_internals import Rewriter
from valuefn.compiled.stand_ins import to_float


@register_pass(mutates_CFG=False, analysis_only=False)
class _Idioms(FunctionPass):
    """Rewrites what plain NumPy code is full of, and Numba refuses."""

    _name = "valuefn_idioms"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        code = state.func_ir
        for block in code.blocks.values():
            for statement in block.find_insts(ir.Assign):
                rewrite = _IDIOMS.get(statement.value.op) if isinstance(statement.value, ir.Expr) else None
                if rewrite:
                    rewrite(functools.partial(guard, get_definition, code), statement)
        rewrite_named(code, state.func_id.func.__globals__[NAMED])
        code._definitions = build_definitions(code.blocks)
        return True


@register_pass(mutates_CFG=False, analysis_only=False)
class _Meaning(FunctionPass):
    """Rewrites what Numba takes in another sense than Python, and marks each branch."""

    _name = "valuefn_meaning"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        Rewriter(state).run()
        return True


def _plain_arguments(defined: Any, statement: Any) -> None:
    """A list that is written out for NumPy becomes a tuple, which may mix kinds, and `int` a NumPy type."""
    call = statement.value
    function = defined(call.func)
    if isinstance(function, ir.Global) and function.value is float:
        function.value = to_float
    owner = defined(function.value) if _is(function, "getattr") else None
    to_numpy = isinstance(owner, ir.Global) and getattr(owner.value, "__name__", "") == "numpy"
    for argument in (each for each in (*call.args, *dict(call.kws).values()) if each.is_temp):
        value = defined(argument)
        if isinstance(value, ir.Global) and any(value.value is kind for kind in (int, float, bool)):
            value.value = np.dtype(value.value).type
        elif to_numpy and _is(value, "build_list") and 0 < len(value.items) < 100:
            value.op = "build_tuple"


def _entry_as_attribute(defined: Any, statement: Any) -> None:
    """`costs["order"]` becomes `costs.order`, where a module stands for the dictionary."""
    item = statement.value
    holder, key = defined(item.value), defined(item.index)
    if (
        isinstance(holder, ir.Global | ir.FreeVar)
        and inspect.ismodule(holder.value)
        and isinstance(key, ir.Const)
    ):
        statement.value = ir.Expr.getattr(item.value, str(key.value), item.loc)


def _is(value: Any, operation: str) -> bool:
    return isinstance(value, ir.Expr) and value.op == operation


_IDIOMS = {"call": _plain_arguments, "getitem": _entry_as_attribute}


class _AsPython(Compiler):
    def define_pipelines(self) -> Any:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_Idioms, IRProcessing)
        passes.add_pass_after(_Meaning, LiteralPropagationSubPipelinePass)
        passes.finalize()
        return [passes]


CHECKED = {"boundscheck": True, "forceinline": True, "pipeline_class": _AsPython}
"""For users' own functions."""
