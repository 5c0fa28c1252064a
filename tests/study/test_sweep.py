import json
import os
import signal
import subprocess
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from toys import ENVIRONMENT, command, random_mdp, valuefn_json

import valuefn as vf
from valuefn.core.intervals import resampled
from valuefn.core.seeds import derive
from valuefn.parallel.ray_internals import loopback_only
from valuefn.study.grid import apply, values_of

WALK = "valuefn/RandomWalk19-v0"


def test_values_and_names():
    assert values_of("1,2.5,true,mc") == [1, 2.5, True, "mc"]
    assert values_of("0.1..0.3:3") == [0.1, 0.2, 0.3]
    assert values_of("1..16:5:log") == [1, 2, 4, 8, 16]
    assert values_of("tiles:tilings=8,tiles=4,rbf") == ["tiles:tilings=8,tiles=4", "rbf"]
    varied = apply(
        {"features": "tiles+raw"}, {"tilings": 4, "features.scaled": False, "env.g": 2, "memory.stack": 3}
    )
    assert varied == {
        "features": vf.Tiles(4) + vf.Raw(scaled=False),
        "env_args": {"g": 2},
        "memory": vf.Memory(stack=3),
    }


def test_a_study_measures_the_runs_that_train_would_make():
    options = {"method": "sarsa", "episodes": 8, "features": "tiles"}
    study = vf.sweep(
        "MountainCar-v0",
        {"alpha": [0, 0.5]},
        runs=3,
        workers=1,
        env_args={"max_episode_steps": 999},
        **options,
    )
    for setting, stream in ((study.settings[1], "runs"), (study.best, "fresh")):
        runs = [
            vf.train(
                "MountainCar-v0",
                alpha=0.5,
                seed=derive(0, stream, k),
                env_args={"max_episode_steps": 999},
                score=False,
                **options,
            )
            for k in range(3)
        ]
        curves = np.array([run.curve["mean_return"] for run in runs])
        assert setting.parameters == {"alpha": 0.5} and setting.mean == pytest.approx(curves.mean())
        np.testing.assert_allclose(setting.curve["mean"], curves.mean(axis=0))


def test_the_other_measures():
    errors = vf.sweep(WALK, {"steps": [100, 20_000]}, measure="true-error", runs=2, workers=1)
    runs = [vf.train(WALK, steps=20_000, seed=derive(0, "runs", k)) for k in range(2)]
    assert errors.settings[1].mean == pytest.approx(np.mean([run.curve["true_error"][-1] for run in runs]))
    assert errors.best.parameters == {"steps": 20_000} and not errors.higher_is_better
    final = vf.sweep(
        "CliffWalking-v1", {}, measure="final", runs=2, steps=30_000, epsilon=0.1, alpha=0.5, workers=1
    )
    assert final.best.mean == -13


def test_intervals_cover_the_mean():
    low, high = resampled(np.random.default_rng(0).normal(size=(6, 2000)))
    assert 0.92 < np.mean((low < 0) & (high > 0)) < 0.98


def test_diverged_runs_are_counted_and_never_best():
    result = valuefn_json(
        "sweep",
        "valuefn/WTo2W-v0",
        "--vary",
        "lam=0,0.9",
        "--runs",
        3,
        "--steps",
        5000,
        "--workers",
        1,
        "--out",
        "s",
    )
    lost, kept = result["settings"]
    assert (lost["parameters"], lost["diverged"], lost["mean"]) == ({"lam": 0}, 3, None)
    assert kept["diverged"] == 0 and result["best"]["parameters"] == {"lam": 0.9}
    assert Path("s/results.csv").read_text().splitlines()[:2] == [
        "lam,mean,low,high,runs,diverged,failed",
        "0,,,,3,3,0",
    ]
    assert "data:image/png" in Path("s/report.html").read_text()


def test_one_failing_run_does_not_stop_the_others():
    class Fragile(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

        def __init__(self, fault):
            self.fault = fault

        def reset(self, seed=None, options=None):
            if seed == derive(derive(derive(0, "runs", 1), "episodes"), 0):
                if self.fault == "crash":
                    os._exit(1)
                if self.fault == "raise":
                    raise RuntimeError("broken")
            return 0, {}

        def step(self, action):
            return 0, 1.0, True, False, {}

    study = vf.sweep(Fragile, {"env.fault": ["crash", "raise", "none"]}, runs=8, steps=10, workers=2)
    assert [(each.failed, each.mean) for each in study.settings] == [(1, 1), (1, 1), (0, 1)]
    assert study.settings[1].message == "RuntimeError: broken" and study.best.parameters == {
        "env.fault": "none"
    }


def test_a_run_whose_episode_never_ends_fails_soon():
    with pytest.raises(vf.InputError, match="No episode ended in 100,000 steps"):
        vf.sweep(random_mdp(0, ending=0), {"alpha": [0.1]}, episodes=10**6, runs=1, workers=1)


def test_a_killed_study_resumes_with_what_is_missing():
    flags = "--vary", "alpha=0.01..0.1:4", "--runs", 12, "--steps", 30_000, "--workers", 1
    process = subprocess.Popen(
        command("sweep", WALK, *flags, "--out", "s"), env=ENVIRONMENT, stderr=subprocess.DEVNULL
    )
    journal = Path("s/runs.jsonl")
    while not (journal.exists() and b"\n" in journal.read_bytes()):
        assert process.poll() is None
        time.sleep(0.002)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    done = journal.read_bytes().rpartition(b"\n")[0]
    journal.write_bytes(done + b'\n{"key": [3, "ru')
    resumed = vf.resume_sweep("s", workers=1)
    assert (
        journal.read_bytes().startswith(done)
        and len(journal.read_text().splitlines()) == 60 > done.count(b"\n") + 1
    )
    assert resumed.rows() == vf.sweep(WALK, {"alpha": "0.01..0.1:4"}, runs=12, steps=30_000, workers=1).rows()
    with pytest.raises(vf.InputError, match="already holds results"):
        vf.sweep(WALK, {"alpha": [0.1]}, out="s")


def test_a_study_of_a_fit():
    vf.record("valuefn/RandomWalk5-v0", "log.csv", episodes=300)
    study = vf.sweep("log.csv", {"ridge": [0.01, 1e6]}, runs=2, lam=0.5, workers=1)
    assert study.measure == "held out error" and study.best.parameters == {"ridge": 0.01}


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({"alfa": [1]}, "Did you mean 'alpha'"),
        ({"alpha": "0.1,-1"}, "alpha"),
        ({"alpha": "0..1:5:log"}, "not a range"),
        ({"alpha": ""}, "some values"),
        ({"seed": [1, 2]}, "cannot be varied"),
        ({"tilings": [1, 2]}, "which --features"),
        ({"alpha": "0.1..1:2000", "lam": "0..1:2000"}, "limit is 2,000,000"),
        ({"method": ["td"]}, "needs the true values"),
    ],
)
def test_a_bad_study_is_refused_before_it_starts(vary, message):
    with pytest.raises(vf.InputError, match=message):
        vf.sweep("MountainCar-v0", vary, out="s")
    assert not Path("s").exists()


@loopback_only()
@pytest.mark.slow
def test_results_are_the_same_on_one_worker_two_and_a_cluster_that_loses_a_node(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    from ray.cluster_utils import Cluster

    vf.write_mdp(random_mdp(0), "mdp.json")

    def study(**where):
        found = vf.sweep("mdp.json", {"alpha": "0.01..0.3:4:log"}, runs=12, steps=20_000, **where)
        return json.dumps(found.to_json(curves=True) | {"seconds": 0})

    alone = study(workers=1)
    assert study(workers=2) == alone
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        doomed, killed_at = cluster.add_node(**node), []

        def kill(done, total):
            if done >= 18 and not killed_at:
                Path("mdp.json").unlink()  # the nodes must not need it
                cluster.remove_node(doomed, allow_graceful=False)
                killed_at.append(done)

        assert study(ray=cluster.address, progress=kill) == alone
        assert killed_at[0] < 48
    finally:
        cluster.shutdown()
