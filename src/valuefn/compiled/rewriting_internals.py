"""Applying the rules of `arithmetic`, `indexing` and `calls` to a function in Numba's intermediate form."""

import functools
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import ir
from numba.core.ir_utils import build_definitions, find_topo_order, get_definition, guard
from numba.core.typed_passes import type_inference_stage

from valuefn.compiled import arithmetic, calls, indexing, marks, tracing
from valuefn.compiled.arithmetic import Function, Operand
from valuefn.compiled.list_internals import FrozenList, as_frozen_list
from valuefn.compiled.origins_internals import Origins

PLACE, TRACED = "__place__", "__traced__"
"""Globals of a translated function: its place in the translation, and whether it reports what it assigns."""


@functools.cache
def _standing_for(rule: Callable[..., Function | None], *arguments: Any) -> Function | None:
    function = rule(*arguments)
    return function and arithmetic.jitable(function, rule, *arguments)


class Rewriter:
    """Rewrites each statement once its operands' types are known, and infers those again if they change."""

    def __init__(self, state: Any) -> None:
        self._state, self._code = state, state.func_ir
        self._function = state.func_id.func
        self._types: dict[str, Any] = {}
        self._origins = Origins(self._code, self._types)
        self._block: Any = None
        self._statement: Any = None

    def run(self) -> None:
        self._code._definitions = build_definitions(self._code.blocks)
        blocks = [self._code.blocks[label] for label in find_topo_order(self._code.blocks)]
        self._infer()
        for self._block, self._statement in [(block, each) for block in blocks for each in block.body]:
            self._rewrite()
        self._state.typingctx.refresh()
        self._code._definitions = build_definitions(self._code.blocks)

    def _infer(self) -> None:
        state = self._state
        state.typingctx.refresh()
        found = type_inference_stage(
            state.typingctx, state.targetctx, self._code, state.args, None, raise_errors=False
        )
        self._types.clear()
        self._types.update(found.typemap)

    def _rewrite(self) -> None:
        statement = self._statement
        if isinstance(statement, ir.Branch):
            self._mark_branch(statement.cond)
        elif isinstance(statement, ir.SetItem | ir.StaticSetItem):
            self._set_item(statement)
        elif isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Expr):
            self._expression(statement.value)
        elif isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Global | ir.FreeVar):
            self._constant_list(statement)
        if self._function.__globals__[TRACED]:
            self._trace(self._statement)

    def _expression(self, value: Any) -> None:
        if value.op == "binop":
            self._replace(arithmetic.binary, [value.fn], [value.lhs, value.rhs])
            self._keep_list([value.lhs, value.rhs])
        elif value.op == "inplace_binop":
            self._replace(arithmetic.in_place, [value.fn, value.immutable_fn], [value.lhs, value.rhs])
        elif value.op == "unary" and value.fn.__name__ != "not_":
            self._replace(arithmetic.unary, [value.fn], [value.value])
        elif value.op == "call" and not (value.kws or value.vararg or value.varkwarg):
            function = guard(get_definition, self._code, value.func)
            if isinstance(self._types.get(value.func.name), types.BoundFunction):
                if getattr(function, "attr", None) == "argsort":
                    self._replace(calls.call, [np.argsort], [function.value, *value.args])
            elif callable(callee := self._origins.constant(value.func)):
                self._replace(calls.call, [callee], value.args)
        elif value.op in ("getitem", "static_getitem"):
            index = value.index if value.op == "getitem" else value.index_var
            if index and (checked := self._guarded(indexing.index, value.value, index)):
                self._statement.value = ir.Expr.getitem(value.value, checked, value.loc)
                self._infer()
            self._keep_list([value.value])

    def _constant_list(self, statement: Any) -> None:
        """Numba types a global tuple of whole numbers by its values, and so forgets that it was a list."""
        items = statement.value.value
        if isinstance(items, FrozenList) and {*map(type, items)} in ({int}, {bool}):
            self._origins.keep(statement.target)
            statement.value = self._call(as_frozen_list, self._assigned(statement.value))
            self._infer()

    def _set_item(self, statement: Any) -> None:
        statement.value = (
            self._guarded(indexing.assigned, statement.target, statement.value) or statement.value
        )
        index = statement.index if isinstance(statement, ir.SetItem) else statement.index_var
        if index and (checked := self._guarded(indexing.index, statement.target, index)):
            self._statement = ir.SetItem(statement.target, checked, statement.value, statement.loc)
            self._block.body[self._position(statement)] = self._statement

    def _replace(self, rule: Callable[..., Any], about: Sequence[Any], operands: Sequence[Any]) -> None:
        """Let the function that a rule gives, if any, stand for the statement's expression."""
        statement = self._statement
        if function := self._apply(rule, about, operands):
            self._origins.keep(statement.target)
            statement.value = self._call(function, self._site(), *operands)
            if not all(each.numeric and each.dtype.itemsize == 8 for each in map(self._operand, operands)):
                self._infer()

    def _guarded(self, rule: Callable[..., Any], holder: Any, given: Any) -> Any:
        """A variable that stands for an index or an assigned value, if a rule gives one."""
        function = self._apply(rule, [], [holder, given])
        return function and self._assigned(self._call(function, self._site(), holder, given))

    def _keep_list(self, sources: Sequence[Any]) -> None:
        statement = self._statement
        if function := self._apply(indexing.derived_list, [], [*sources, statement.target]):
            statement.value = self._call(function, self._site(), self._assigned(statement.value))
            self._infer()

    def _apply(self, rule: Callable[..., Any], about: Sequence[Any], operands: Sequence[Any]) -> Any:
        return _standing_for(rule, *about, *map(self._operand, operands))

    def _operand(self, variable: Any) -> Operand:
        kind = types.unliteral(self._types.get(variable.name, types.unknown))
        kind = kind.type if isinstance(kind, types.Optional) else kind
        return Operand(kind, self._origins.is_weak(variable))

    def _mark_branch(self, condition: Any) -> None:
        if isinstance(self._types.get(condition.name), types.Boolean):
            key = zlib.crc32(f"{self._function.__qualname__} {self._statement.truebr}".encode())
            self._assigned(self._call(marks.took, self._number(marks.branch_place(key)), condition))

    def _trace(self, statement: Any) -> None:
        """Report the value that a statement gives to a named variable, changes in place, or returns."""
        if isinstance(statement, ir.Return):
            variable = statement.value
        elif isinstance(statement, ir.SetItem | ir.StaticSetItem) or (
            isinstance(statement, ir.Assign)
            and not isinstance(statement.value, ir.Arg)
            and getattr(statement.value, "op", "") != "phi"
        ):
            variable = statement.target
        else:
            return
        name = tracing.RETURNED if isinstance(statement, ir.Return) else variable.unversioned_name
        named = name == tracing.RETURNED or name in self._function.__code__.co_varnames
        if named and tracing.can_report(self._types.get(variable.name)):
            after = int(not isinstance(statement, ir.Return))
            place = self._number(self._function.__code__.co_varnames.index(name) if after else -1)
            self._assigned(self._call(tracing.report, self._site(), place, variable), after)

    def _site(self) -> Any:
        line = max(self._statement.loc.line - self._function.__code__.co_firstlineno, 0)
        return self._number(marks.Site(self._function.__globals__[PLACE], line).packed())

    def _number(self, number: int) -> Any:
        """As NumPy's, so that Numba does not compile the callee once for each value."""
        return self._assigned(ir.Global("number", np.int64(number), self._statement.loc))

    def _call(self, function: Function, *arguments: Any) -> Any:
        callee = self._assigned(ir.Global("checked", function, self._statement.loc))
        return ir.Expr.call(callee, [*arguments], (), self._statement.loc)

    def _assigned(self, value: Any, offset: int = 0) -> Any:
        """A new variable that is given this value just before the statement, or with an offset, after it."""
        loc = self._statement.loc
        variable = self._block.scope.make_temp(loc)
        self._block.body.insert(self._position(self._statement) + offset, ir.Assign(value, variable, loc))
        self._code._definitions[variable.name].append(value)
        return variable

    def _position(self, statement: Any) -> int:
        return next(k for k, each in enumerate(self._block.body) if each is statement)
