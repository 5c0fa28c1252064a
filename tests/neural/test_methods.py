"""What every method for networks must do. What its model must do is in `tests/test_contract.py`."""

import numpy as np
import pytest
from neural.problems import FOR_EVER, Cut, assert_same, score, through_a_file, trainer

from valuefn.models.env_model import EnvModel

MLP, GRU = "mlp:hidden=16", "gru:hidden=16,width=8,span=4"
LEARNERS = [
    ("dqn:warmup=64,target=32,replay=300", MLP),
    ("pqn", GRU),
    ("sarsa:n=3", MLP),
    ("q:trace=accumulating", MLP),
    ("mc", MLP),
    ("td", GRU),
    ("residual-gradient", MLP),
]
QUICK = {"envs": 4, "every": 32, "batch": 16}
each_learner = pytest.mark.parametrize(("method", "features"), LEARNERS)


@each_learner
def test_a_time_limit_bootstraps_from_the_last_observation(method, features):
    learner = trainer(Cut, QUICK | {"alpha": "1e-2..1e-4@8000@geometric"}, features, method, gamma=0.8)
    learner.advance(8000, FOR_EVER)
    model = learner.model(None)
    values = model.predict([0, 1, 1])
    np.testing.assert_allclose(values, [4, 5, 5], atol=0.05)
    np.testing.assert_array_equal(EnvModel.open(model.bundle()).predict([0, 1, 1]), values)


@each_learner
def test_pausing_scoring_and_resuming_change_nothing(method, features, tmp_path):
    settings = (
        QUICK
        | {"alpha": "1e-2..1e-3@900"}
        | ({} if method in ("mc", "td", "residual-gradient") else {"epsilon": 0.3})
    )
    straight, paused, resumed = (trainer("FrozenLake-v1", settings, features, method) for _ in range(3))
    initial = straight.weights()
    straight.advance(1000, FOR_EVER)
    for steps in (7, 333, 610):
        paused.advance(steps, FOR_EVER)
        paused.measures()
        assert "epsilon" not in settings or score(paused) == score(paused)
    resumed.restore(through_a_file(paused.checkpoint(), tmp_path))
    resumed.advance(1000, FOR_EVER)
    assert_same(straight.checkpoint(), resumed.checkpoint())
    assert not np.array_equal(resumed.weights()["head.bias"], initial["head.bias"])


@each_learner
def test_values_that_blow_up_are_reported(method, features):
    learner = trainer(Cut, QUICK | {"alpha": 1e6}, features, method, gamma=0.8)
    learner.advance(10_000, FOR_EVER)
    assert "--alpha" in learner.totals().diverged
    assert learner.totals().steps < 1000
