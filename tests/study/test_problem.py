"""A study knows its problem by its content."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from toys import ENVIRONMENT, random_mdp

import valuefn as vf
from valuefn.store import files
from valuefn.study.problem import is_log
from valuefn.study.trials import Workload, run_batch

WALK = "valuefn/RandomWalk5-v0"
PAYING = """
import gymnasium as gym
PAY = {}
class Paying(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, dict()
    def step(self, action):
        return 0, PAY * ("a" in {{"a", "b", "c"}}), True, False, dict()
gym.register("Paying-v0", Paying)
"""


def columns(k):
    ends = [False, True] * 10
    return {
        "episode": np.arange(20) // 2,
        "state": ["a", "b"] * 10,
        "reward": np.arange(20.0) * k,
        "done": ends,
    }


def log_file(k):
    pd.DataFrame(columns(k)).to_csv("log.csv", index=False)
    return "log.csv", {}


def mdp_file(k):
    vf.write_mdp(random_mdp(k), "mdp.json", overwrite=True)
    return "mdp.json", {"steps": 50}


def policy_file(k):
    vf.write_mdp(random_mdp(0), "mdp.json", overwrite=True)
    Path("policy.json").write_text(json.dumps([[k / 4, 1 - k / 4]] * 5))
    return "mdp.json", {"steps": 50, "policy": "policy.json"}


def module(k):
    Path("paying.py").write_text(PAYING.format(10**k))
    sys.modules.pop("paying", None)
    gym.registry.pop("Paying-v0", None)
    return "paying:Paying-v0", {"steps": 50}


PROBLEMS = {
    "pandas": lambda k: (pd.DataFrame(columns(k)), {}),
    "polars": lambda k: (pl.LazyFrame(columns(k)), {}),
    "arrow": lambda k: (pa.table(columns(k)), {}),
    "mdp": lambda k: (random_mdp(k), {"steps": 50}),
    "maker": lambda k: (lambda: gym.make("FrozenLake-v1", is_slippery=k == 1), {"steps": 200}),
    "instance": lambda k: (gym.make("FrozenLake-v1", is_slippery=k == 1), {"steps": 200}),
    "partial": lambda k: (partial(gym.make, "FrozenLake-v1", is_slippery=k == 1), {"steps": 200}),
    "features": lambda k: (WALK, {"steps": 50, "features": lambda state: [1, state**k]}),
    "log file": log_file,
    "mdp file": mdp_file,
    "policy file": policy_file,
    "module": module,
}


@pytest.mark.parametrize("kind", PROBLEMS)
def test_the_same_problem_is_resumed_and_another_is_refused(kind, monkeypatch):
    def study(k, **options):
        problem, settings = PROBLEMS[kind](k)
        return vf.sweep(problem, {}, runs=1, workers=1, out="study", **settings, **options).best.mean

    monkeypatch.syspath_prepend(Path.cwd())
    first = study(1)
    assert study(1, progress=lambda *_: pytest.fail("a run was made again")) == first
    with pytest.raises(vf.InputError, match="has changed since"):
        study(2)


def test_a_fingerprint_is_the_same_in_every_process_and_wherever_the_code_stands():
    def printed(seed, pay):
        ending = "from valuefn.core.fingerprint import fingerprint; print(fingerprint(lambda: Paying()))"
        program = "\n" * seed + PAYING.format(pay) + ending
        environment = ENVIRONMENT | {"PYTHONHASHSEED": str(seed)}
        return subprocess.check_output([sys.executable, "-c", program], env=environment)

    assert printed(1, pay=1) == printed(2, pay=1) != printed(1, pay=2)


def test_a_study_with_no_fingerprint_is_resumed_until_its_file_is_touched():
    log_file(1)
    vf.sweep("log.csv", {}, runs=1, workers=1, out="study")
    settings = Path("study/settings.json")
    files.write_json(settings, files.read_json(settings) | {"fingerprint": None})
    shutil.copytree("study", "untouched")
    vf.resume_sweep("untouched", workers=1)
    assert files.read_json(Path("untouched/settings.json"))["fingerprint"]
    os.utime("log.csv", (0, settings.stat().st_mtime + 1))
    with pytest.raises(vf.InputError, match="has changed since"):
        vf.resume_sweep("study", workers=1)


def test_logs_are_told_from_environments():
    for name in ("mdp.json", "mdp.npz"):
        vf.write_mdp(random_mdp(0), name)
    np.savez("log.npz", **columns(1))
    Path("log.json").write_text('{"state": 1, "reward": 2}\n{"state": 2, "reward": 2}\n')
    for folder in ("exports", "FrozenLake-v1"):
        Path(folder).mkdir()
        shutil.copy(log_file(1)[0], folder)
    logs = ["log.npz", "log.json", "exports", "exports/*", "a.xes.gz", "B.XLSX", ["log.csv"], columns(1)]
    envs = ["mdp.json", Path("mdp.npz"), "FrozenLake-v1", "Gap-0.5-v0", "a.b:C-v0", random_mdp(0), gym.make]
    assert [is_log(each, ()) for each in logs + envs] == [True] * len(logs) + [False] * len(envs)
    assert is_log("mdp.npz", ["state"])


def test_varied_environments_and_a_starting_model_travel_with_a_task():
    vf.write_mdp(random_mdp(0, features=0), "mdp.json")
    vf.train("mdp.json", "q", steps=100, out="start")
    work = Workload(WALK, {"method": "q", "steps": 100, "init": "start"}, "final", fits=False)
    batch = {"env": "mdp.json"}, [0]
    here, packed = run_batch(work, batch), work.packed([batch[0]])
    Path("mdp.json").unlink()
    shutil.rmtree("start")
    assert here[0]["status"] == "finished" and run_batch(packed, batch) == here
