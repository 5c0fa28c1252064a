"""No module imports itself by way of others, not even inside a function. Those for types never run."""

import ast
import itertools
from graphlib import TopologicalSorter
from pathlib import Path

import valuefn

ROOT = Path(valuefn.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imported(path):
    body = ast.parse(path.read_bytes()).body
    running = [each for each in body if not ast.unparse(each).startswith("if TYPE_CHECKING:")]
    for node in itertools.chain.from_iterable(map(ast.walk, running)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in inner)


def test_there_is_no_import_cycle():
    graph = {name: MODULES.keys() & imported(path) for name, path in MODULES.items()}
    assert "valuefn.errors" in graph["valuefn.store.files"]
    TopologicalSorter(graph).prepare()  # its CycleError lists the modules
