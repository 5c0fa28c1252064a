"""Parts that a user writes, from Python, from the command line and in a study."""

import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from neural.problems import FOR_EVER, Cut, score, trained, trainer

import valuefn as vf


class Histogram(vf.Head):
    """Regression as classification over 31 values (Farebrother et al., 2024)."""

    size = 31

    def returns(self, outputs):
        return jnp.tensordot(jnp.linspace(-1, 5, 31), jax.nn.softmax(outputs, axis=0), 1)[None]

    def losses(self, loss, outputs, targets):
        wanted = jax.nn.softmax(-(((jnp.linspace(-1, 5, 31)[:, None] - targets) / 0.2) ** 2), axis=0)
        return -(wanted * jax.nn.log_softmax(outputs, axis=0)).sum(axis=0)


class Bonus(vf.Backup):
    extra: float = 1.0

    def __call__(self, steps):
        return vf.Max()(steps) + self.extra


class LogCosh(vf.Loss):
    def __call__(self, errors):
        return jnp.log(jnp.cosh(errors))


class Newest(vf.Sampler):
    def __call__(self, kept, shape, step, rng):
        return rng.integers(max(kept.first, kept.stop - 40), kept.stop, shape), None


class Last(vf.Exploration):
    def __call__(self, values, step, rng):
        return np.full(len(values), values.shape[1] - 1)


@pytest.mark.parametrize(
    ("parts", "values"),
    [({"head": Histogram}, [1, 2]), ({"backup": Bonus(0.5), "loss": LogCosh, "sampler": Newest()}, [2, 3])],
)
def test_own_parts_learn_their_fixed_point(parts, values):
    model = trained(Cut, 4000, parts | {"n": 1, "reward_unit": 1, "alpha": "1e-2..1e-4@4000"}, gamma=0.5)
    assert model.predict([0, 1]) == pytest.approx(values, abs=0.03)


def test_own_exploration_acts_while_learning_and_not_in_evaluation():
    learner = trainer("CartPole-v1", {"exploration": Last})
    learner.advance(100, FOR_EVER)
    assert learner.checkpoint().arrays["learner/replay/ring/action"].all()
    assert score(learner) > 0


def test_a_part_that_breaks_its_contract_is_named():
    class Wide(vf.Backup):
        def __call__(self, steps):
            return steps.next_target_q

    class Future(vf.Sampler):
        def __call__(self, kept, shape, step, rng):
            return np.full(shape, kept.stop), None

    for parts, message in (({"backup": Wide}, "backup should give"), ({"sampler": Future}, "serial numbers")):
        with pytest.raises(vf.InputError, match=message):
            trained("CartPole-v1", 200, parts)


MODULE = """
import pathlib
import valuefn as vf

pathlib.Path("imported").touch()

class Timid(vf.Quantile):
    count: int = 3

    def preference(self, returns):
        return super().preference(returns) - returns.std(axis=0)
"""


@pytest.mark.slow
def test_a_named_part_trains_resumes_and_runs_only_if_trusted(tmp_path):
    def valuefn(line, home="mine"):
        env = os.environ | dict.fromkeys(("XDG_DATA_HOME", "XDG_CACHE_HOME"), str(tmp_path / home))
        command = [sys.executable, "-m", "valuefn", *line.split(), "--json"]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    (tmp_path / "mine.py").write_text(MODULE)
    given = "CartPole-v1 --method dqn --features mlp:hidden=4 --steps 100"
    assert not valuefn(f"train {given} --set head=mine:Timid:count=4 --no-score --out run").returncode
    assert json.loads(valuefn("resume run --steps 200 --no-score").stdout)["steps"] == 200
    study = f"sweep {given} --vary head=mean,mine:Timid --runs 1 --workers 1 --out study"
    assert json.loads(valuefn(study).stdout)["differences"][0]["head"] == "mine:Timid"
    assert not valuefn("resume study").returncode
    (tmp_path / "imported").unlink()
    for line in ("evaluate run", "resume run --steps 300", "resume study") if sys.platform == "linux" else ():
        refused = valuefn(line, home="theirs")
        assert "--trust" in refused.stdout + refused.stderr and not (tmp_path / "imported").exists()
    assert not valuefn("evaluate run --episodes 2 --trust", home="theirs").returncode
    (tmp_path / "mine.py").write_text(MODULE.replace("std", "var"))
    changed = valuefn(study)
    assert "has changed" in changed.stdout + changed.stderr
