import ast
from pathlib import Path

import pytest
from toys import valuefn_json

import valuefn as vf
from valuefn.study import experiments
from valuefn.study.experiments import driving_home


def test_the_command_draws_and_checks():
    checks = valuefn_json("reproduce", "driving-home", "w-to-2w", "--out", "figures")["checks"]
    assert len(checks) == 8 and all(check["passed"] for check in checks)
    assert {"driving-home.png", "w-to-2w.png", "report.html"} < {
        path.name for path in Path("figures").iterdir()
    }


@pytest.mark.parametrize("name", ["a-and-b", "baird-star", "boyan-chain", "cliff", "split"])
def test_the_quick_experiments_hold(name):
    checks = vf.reproduce(name)
    assert checks and [check for check in checks if not check.passed] == []


def test_a_claim_can_fail(monkeypatch):
    monkeypatch.setattr(driving_home, "TO_GO", driving_home.TO_GO + 1)
    assert not any(check.passed for check in vf.reproduce("driving-home"))


def test_experiments_use_the_public_api_alone():
    for path in Path(experiments.__file__).parent.glob("[!_]*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
        assert {name for name in imported if name.startswith("valuefn")} == {experiments.__name__}
        used = {n.attr for n in nodes if isinstance(n, ast.Attribute) and getattr(n.value, "id", "") == "vf"}
        assert used and used <= set(vf.__all__)
