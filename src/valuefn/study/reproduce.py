"""`reproduce`: run published experiments, draw their figures, and check their claims."""

import importlib
import pkgutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from valuefn.errors import unknown
from valuefn.report.page import Section, png, render
from valuefn.store import files, inventory
from valuefn.store.folder import REPORT, RESULT
from valuefn.store.writer import writing
from valuefn.study import experiments as package

_SLOW = ("dqn-ablation",)


@dataclass(frozen=True)
class Check:
    experiment: str
    claim: str
    found: str
    passed: bool

    def __str__(self) -> str:
        return f"{'ok    ' if self.passed else 'FAILED'} {self.experiment}: {self.claim} ({self.found})"


def _modules() -> dict[str, ModuleType]:
    names = [module.name for module in pkgutil.iter_modules(package.__path__)]
    return {name.replace("_", "-"): importlib.import_module(f"{package.__name__}.{name}") for name in names}


def experiments() -> dict[str, str]:
    """Each experiment's name and title."""
    return {name: str(module.__doc__).splitlines()[0] for name, module in _modules().items()}


def reproduce(
    *names: str,
    out: str | Path | None = None,
    overwrite: bool = False,
    progress: Callable[[int, int, str], None] | None = None,
) -> list[Check]:
    """Run the named experiments, or all but the slow ones. `out` gets a figure for each, and a report."""
    modules = _modules()
    names = tuple(dict.fromkeys(names)) or tuple(name for name in modules if name not in _SLOW)
    for name in set(names) - modules.keys():
        raise unknown("experiment", name, modules)
    with writing(out) as writer:
        if writer:
            writer.claim("reproduce", overwrite, [REPORT, *(f"{name}.png" for name in names)])
            writer.draft({"experiments": names})
        checks, sections, seconds = [], [], dict[str, float]()
        for name in names:
            if progress:
                progress(len(seconds), len(names), name)
            began = time.perf_counter()
            figure, claims = modules[name].run()
            seconds[name] = time.perf_counter() - began
            new = [Check(name, claim, found, bool(passed)) for claim, found, passed in claims]
            checks += new
            title, *text = str(modules[name].__doc__).split("\n\n")
            rows = [{"claim": c.claim, "found": c.found, "holds": "yes" if c.passed else "NO"} for c in new]
            sections.append(Section(title.strip(), text, figures=[figure], rows=rows))
            if writer:
                inventory.export(writer / f"{name}.png", png(figure, dpi=90))
        if writer:
            files.write_json(writer / RESULT, {"checks": list(map(vars, checks)), "seconds": seconds})
            inventory.export(writer / REPORT, render("Reproduced experiments", sections))
            writer.publish()
    return checks
