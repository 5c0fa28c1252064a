import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from toys import ENVIRONMENT

import valuefn as vf
from valuefn.compiled import kernel, part
from valuefn.online import weights  # noqa: F401 (its parts have a method `value` of one argument)

PROBE = (
    "import numpy as np; from valuefn.features import base, inputs, table, sparse; "
    "print(base.FeatureMap(table.numbering(()), 1, 1).rows(np.zeros((1, 0)))[0])"
)


def run(cache="cache"):
    environment = ENVIRONMENT | {"NUMBA_CACHE_DIR": cache, "NUMBA_DEBUG_CACHE": "1"}
    return subprocess.check_output([sys.executable, "-B", "-c", PROBE], text=True, env=environment)


def test_changed_source_never_runs_stale_compiled_code():
    shutil.copytree(Path(vf.__file__).parent, "valuefn")
    Path("valuefn/level.py").write_text("LEVEL = 1.0")
    callee = Path("valuefn/features/table.py")
    source = callee.read_text().replace("state), 1.0)", "state), LEVEL)")
    callee.write_text(source + "from valuefn.level import LEVEL\n")
    assert run().endswith("[1.]\n")
    Path("valuefn/level.py").write_text("LEVEL = 2.0")
    assert run().endswith("[2.]\n")
    assert run("valuefn/py.typed/nowhere") == "[2.]\n"


def test_a_damaged_cache_is_compiled_again():
    def zero_the_middle(data):
        return data[: len(data) // 2] + bytes(64) + data[len(data) // 2 + 64 :]

    run()
    for pattern, damage in (("*.nbc", zero_the_middle), ("*.nb[ic]", lambda data: data[:20])):
        for path in Path("cache").rglob(pattern):
            path.write_bytes(damage(path.read_bytes()))
        printed = run()
        assert "data saved" in printed and printed.endswith("[1.]\n")
    assert "data saved" not in run()


def test_parts_may_give_one_name_different_arguments():
    @part
    class Line(NamedTuple):
        slope: float

        def value(self, x, intercept):
            return self.slope * x + intercept

    @part
    class Constant(NamedTuple):
        level: float

        def value(self):
            return self.level

    class Plain(NamedTuple):
        value: float

    @kernel
    def total(line, constant, plain):
        return line.value(3.0, 1.0) + constant.value() + plain.value

    assert total(Line(2.0), Constant(10.0), Plain(100.0)) == 117
