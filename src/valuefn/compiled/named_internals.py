"""The numbers that a simulator's step returns by name, as a tuple, since a dictionary is slow to make."""

from typing import Any

from numba.core import ir
from numba.core.ir_utils import get_definition, guard

from valuefn.compiled.stand_ins import to_float

NAMED = "__named__"
"""A global of a translated function: the names of those numbers, in order."""


def rewrite_named(code: Any, names: tuple[str, ...]) -> None:
    """Rewrite each dictionary that has just these keys. One whose entries are read or set stays one."""
    if not names:
        return
    statements = [(block, each) for block in code.blocks.values() for each in block.body]
    subscripted = any(_key_of(code, each) in names for _, each in statements)
    for block, statement in statements:
        entries = _entries(code, statement.value) if isinstance(statement, ir.Assign) else {}
        if entries.keys() != set(names):
            continue

        def assigned(value: Any, block: Any = block, statement: Any = statement) -> Any:
            variable = block.scope.make_temp(statement.loc)
            place = next(k for k, each in enumerate(block.body) if each is statement)
            block.body.insert(place, ir.Assign(value, variable, statement.loc))
            return variable

        loc = statement.loc
        convert = assigned(ir.Global("float", to_float, loc))
        values = [assigned(ir.Expr.call(convert, [entries[name]], (), loc)) for name in names]
        if subscripted:
            keys = [assigned(ir.Const(name, loc)) for name in names]
            statement.value = ir.Expr.build_map(
                [*zip(keys, values, strict=True)], len(names), None, None, loc
            )
        else:
            statement.value = ir.Expr.build_tuple(values, loc)


def _entries(code: Any, value: Any) -> dict[Any, Any]:
    """The variable under each key of `{"lost": lost}` or of `dict(lost=lost)`."""
    if isinstance(value, ir.Expr) and value.op == "build_map":
        return {_constant(code, key): variable for key, variable in value.items}
    if isinstance(value, ir.Expr) and value.op == "call" and not value.args:
        return dict(value.kws) if _constant(code, value.func) is dict else {}
    return {}


def _key_of(code: Any, statement: Any) -> str | None:
    """The text by which a statement reads or sets an entry, if it does."""
    access = statement.value if isinstance(statement, ir.Assign) else statement
    if isinstance(access, ir.SetItem) or getattr(access, "op", None) == "getitem":
        key = _constant(code, access.index)
        return key if isinstance(key, str) else None
    return None


def _constant(code: Any, variable: Any) -> Any:
    definition = guard(get_definition, code, variable)
    return definition.value if isinstance(definition, ir.Const | ir.Global) else None
