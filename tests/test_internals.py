"""What valuefn takes for granted inside other libraries. A failure here means that one has changed."""

import inspect
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import gymnasium as gym
import numba
import numpy as np
import pytest

from valuefn.batch.sklearn_internals import cross_entropy, trees_of
from valuefn.compiled import kernel, numba_internals, stepping_kernel
from valuefn.envs import gymnasium_internals
from valuefn.parallel.ray_internals import LOOPBACK, loopback_only


@pytest.mark.parametrize("name", ["_Piece", "_ShortLoops", "_CheckedFile"])
def test_numba_has_every_method_that_is_overridden(name):
    ours = getattr(numba_internals, name)
    overridden = [name for name in vars(ours) if not name.startswith("__")]
    assert overridden and all(hasattr(ours.__base__, name) for name in overridden)


def test_numba_leaves_its_runtime_out_of_a_stepping_kernel():
    def allocate(size):
        return np.zeros(size).size

    assert numba.njit(allocate)(3) == 3
    with pytest.raises(numba.TypingError):
        stepping_kernel(allocate)(3)


def test_numba_caches_where_it_is_told_and_keeps_its_own_setting(tmp_path):
    theirs, double = numba.config.CACHE_DIR, numba.njit(lambda x: 2 * x)
    numba_internals.cache_in(tmp_path, double)
    assert double(2) == 4 and list(tmp_path.rglob("*.nbc"))
    assert theirs == numba.config.CACHE_DIR


def test_threads_that_set_up_their_caches_at_once_all_use_the_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "theirs")
    functions = [numba.njit(lambda x: x) for _ in range(200)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(partial(numba_internals.cache_in, tmp_path / "ours"), functions))
    assert all(Path(each._cache.cache_path).is_relative_to(tmp_path / "ours") for each in functions)
    assert [path.name for path in tmp_path.iterdir()] == ["ours"]


def test_numbas_switch_for_debugging_is_refused_plainly():
    env, command = os.environ | {"NUMBA_DISABLE_JIT": "1"}, [sys.executable, "-m", "valuefn"]
    done = subprocess.run([*command, "train", "CartPole-v1"], env=env, capture_output=True, text=True)
    assert "twin=false" in done.stderr and "Traceback" not in done.stderr


def test_plain_tuples_keep_their_methods_in_numba():
    assert kernel(lambda pair: pair.index(5))((4, 5)) == 1


def test_ray_keeps_to_loopback_and_is_left_as_it_was(monkeypatch):
    services = pytest.importorskip("ray._private.services")
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda *_: "an outside address")
    constants, before = services.ray_constants, services.ray_constants.ENABLE_RAY_CLUSTER
    with loopback_only():
        assert services.get_node_ip_address() == LOOPBACK["_node_ip_address"]
        assert os.environ[constants.ENABLE_RAY_CLUSTERS_ENV_VAR] == "0"
    assert before == constants.ENABLE_RAY_CLUSTER
    assert constants.ENABLE_RAY_CLUSTERS_ENV_VAR not in os.environ


def test_gymnasium_tells_the_tightest_time_limit():
    assert gymnasium_internals.time_limit(gym.wrappers.TimeLimit(gym.make("CartPole-v1"), 900)) == 500


@pytest.mark.parametrize("id", ["MountainCar-v0", "CartPole-v1", "Acrobot-v1"])
def test_gymnasium_has_no_constant_that_a_twin_does_not_check(id):
    env = gym.make(id).unwrapped
    name = f"{type(env).__module__}.{type(env).__name__}"
    copied = gymnasium_internals.CLASSIC[name.removeprefix("gymnasium.envs.")][1]
    changing = {"state", "render_mode", "steps_beyond_terminated"}
    read = set(re.findall(r"self\.(\w+)", inspect.getsource(env.step))) - changing
    assert {name for name in read if isinstance(getattr(env, name), bool | float | int | str)} <= {*copied}
    assert all(np.array_equal(getattr(env, name), value) for name, value in copied.items())


def test_scikit_learn_trees_sort_rows_as_their_arrays_do():
    from sklearn.ensemble import HistGradientBoostingRegressor

    rng = np.random.default_rng(0)
    x = np.where(rng.random((500, 3)) < 0.1, np.nan, rng.normal(size=(500, 3)))
    chances = 1 / (1 + np.nan_to_num(x[:, 0], nan=2) ** 2)
    model = HistGradientBoostingRegressor(loss=cross_entropy(), max_iter=5, learning_rate=0.8).fit(x, chances)
    weights = np.concatenate([t.nodes["value"][t.nodes["is_leaf"] > 0] for (t,) in model._predictors])
    odds = np.exp(weights[trees_of(model, 5).leaves(x.T)].sum(axis=0)) * chances.mean() / (1 - chances.mean())
    assert odds / (1 + odds) == pytest.approx(model.predict(x))
