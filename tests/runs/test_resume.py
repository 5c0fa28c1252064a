"""Runs that are killed, interrupted, damaged or out of space."""

import json
import resource
import signal
import subprocess
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from toys import ENVIRONMENT, Drift, command, valuefn, valuefn_json

import valuefn as vf


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def assert_same(one, other):
    np.testing.assert_equal(vf.load(one).bundle().arrays, vf.load(other).bundle().arrays)
    assert contents(one)["curve.csv"] == contents(other)["curve.csv"]


def start(*args, until):
    process = subprocess.Popen(
        command(*args), env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    while not Path(until).exists():
        assert process.poll() is None
        time.sleep(0.002)
    return process


@pytest.mark.parametrize(("env", "steps"), [("MountainCar-v0", 1_000_000), ("toys:Drift-v0", 40_000)])
@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights_and_curve(env, steps):
    vf.train(env, steps=steps, out="whole")
    process = start(
        "train",
        env,
        "--steps",
        steps,
        "--out",
        "run",
        "--checkpoint-every",
        steps // 97,
        until="run/result.json",
    )
    time.sleep(np.random.default_rng(steps).uniform(0, 0.1))
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert 0 < json.loads(Path("run/result.json").read_text())["steps"] < steps
    assert valuefn_json("resume", "run")["steps"] == steps
    assert_same("whole", "run")


def test_ctrl_c_leaves_a_run_that_can_be_resumed():
    process = start(
        "train",
        "MountainCar-v0",
        "--steps",
        "1e12",
        "--alpha",
        0.1,
        "--epsilon",
        0.01,
        "--out",
        "run",
        "--checkpoint-every",
        99_999,
        "--json",
        until="run/result.json",
    )
    process.send_signal(signal.SIGINT)
    try:
        result = json.loads(process.communicate(timeout=60)[0])
    finally:
        process.kill()
    assert process.returncode == 130 and result["status"] == "interrupted"
    vf.resume("run", steps=result["steps"] + 5000)
    vf.train("MountainCar-v0", steps=result["steps"] + 5000, alpha=0.1, epsilon=0.01, out="whole")
    assert_same("whole", "run")


def test_ctrl_c_in_python_is_raised_with_the_run():
    def press(plan, totals, history):
        if totals.steps > 500:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt) as caught:
        vf.train("MountainCar-v0", watch=press)
    assert caught.value.run.status == "interrupted" and caught.value.run.model.weights.any()


def test_one_instance_serves_for_learning_and_evaluation_alike():
    def make():
        return gym.wrappers.TimeLimit(Drift(), 60)

    vf.train(make, steps=2000, eval_every=444, out="made")
    vf.resume("made", steps=5000, env=make)
    vf.train(make(), steps=2000, eval_every=444, out="given")
    with pytest.raises(vf.InputError, match="does not name its environment"):
        vf.resume("given", steps=5000)
    vf.resume("given", steps=5000, env=make())
    assert_same("made", "given")


def test_an_environment_that_ignores_its_seed_loses_only_the_episode_under_way():
    class Unseeded(Drift):
        def reset(self, seed=None, options=None):
            return super().reset()

        def step(self, action):
            return super().step(action)[0], -1.0, False, False, {}

    assert vf.train(Unseeded, "td", steps=50, out="run").episodes == 0
    run = vf.resume("run", steps=100, env=Unseeded)
    assert (run.steps, run.episodes) == (100, 1)


def test_a_full_disk_is_reported_and_loses_nothing():
    vf.train("MountainCar-v0", steps=1000, out="run")
    before = contents("run")

    def shrink():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    assert "Cannot write" in valuefn("resume", "run", "--steps", 2000, status=2, preexec_fn=shrink).stderr
    assert contents("run") | {"settings.json": b""} == before | {"settings.json": b""}
    assert vf.resume("run").steps == 2000


def test_a_changed_mdp_file_is_not_resumed():
    mdp = {"P": [[[0.5]]], "R": [[1]], "start": [1], "gamma": 1}
    Path("mdp.json").write_text(json.dumps(mdp))
    vf.train("mdp.json", steps=100, out="run")
    Path("mdp.json").write_text(json.dumps(mdp | {"R": [[2]]}))
    with pytest.raises(vf.InputError, match="has changed"):
        vf.resume("run", steps=200)
    Path("moved.json").write_text(json.dumps(mdp))
    assert valuefn_json("resume", "run", "--steps", 200, "--env", "moved.json")["steps"] == 200


def test_own_features_and_policies_are_asked_for_again():
    def features(s):
        return [1, s]

    def policy(s):
        return 0

    run = vf.train("valuefn/RandomWalk5-v0", "td", features, policy=policy, steps=500, out="run")
    for attempt in (
        lambda: vf.load("run"),
        lambda: vf.resume("run", policy=policy),
        lambda: vf.resume("run"),
    ):
        with pytest.raises(vf.InputError, match="again"):
            attempt()
    assert "your own feature function" in vf.write_report("run").read_text()
    np.testing.assert_array_equal(
        vf.load("run", features=features).predict([1, 5]), run.model.predict([1, 5])
    )
    assert vf.resume("run", steps=600, features=features, policy=policy).steps == 600
