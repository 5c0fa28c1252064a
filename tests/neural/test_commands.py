"""DQN behind the commands that every method shares."""

import json
import subprocess
import sys

import equinox as eqx
import numpy as np
from neural.problems import Cue
from toys import stop_at

import valuefn as vf
from valuefn.neural.methods import OwnNetwork

QUICK = {"warmup": 64, "eval_every": 200, "envs": 2}


def test_a_resumed_run_equals_a_whole_one(tmp_path):
    def make(key, shape, outputs):
        return eqx.nn.Linear(shape[0], outputs, key=key)

    whole = vf.train("CartPole-v1", "dqn", OwnNetwork(make), steps=600, **QUICK)
    vf.train("CartPole-v1", "dqn", OwnNetwork(make), steps=600, out=tmp_path, callback=stop_at(200), **QUICK)
    assert "Pass it again" in vf.write_report(tmp_path).read_text()
    assert vf.resume(tmp_path, steps=600, features=OwnNetwork(make)).steps == 600
    np.testing.assert_equal(vf.load(tmp_path, features=make).bundle().arrays, whole.model.bundle().arrays)
    np.testing.assert_equal(
        np.genfromtxt(tmp_path / "curve.csv", delimiter=",", names=True)["episodes"], whole.curve["episodes"]
    )


def test_a_network_alone_chooses_dqn_and_its_values_are_drawn(tmp_path):
    run = vf.train("Pendulum-v1", features="mlp:hidden=8/8", steps=200, out=tmp_path, **QUICK)
    assert run.plan.method.name == "dqn"
    assert "hidden=8/8" in str(run.plan.features)
    assert vf.load(tmp_path).act(np.zeros(3)) in run.source.action_space
    assert "Values and policy" in vf.write_report(tmp_path).read_text()


def test_an_environment_that_takes_only_32_bit_seeds():
    class Old(Cue):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=np.random.RandomState(seed).randint(100))

    assert vf.train(Old, "dqn", "mlp:hidden=8", steps=40).score.mean_return > 0


def test_without_jax_the_message_says_what_to_install(tmp_path):
    arguments = json.dumps(["valuefn", "train", "CartPole-v1", "--features", "gru", "--out", str(tmp_path)])
    script = f"import sys; sys.modules['jax'] = None; sys.argv = {arguments}; import valuefn.__main__"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 2
    assert "[neural]" in done.stderr
