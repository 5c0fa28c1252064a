"""An exported model gives what the model gives."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from neural.problems import Masked, Spot
from toys import Beacon, valuefn

import valuefn as vf
from valuefn.features import spaces

STORED = Path(__file__).parent.parent / "stored" / "format-2"
REFUSED = {"pqn": "memory", "memory": "memory", "fit-gru": "memory"}
KINDS = sorted({path.parent.name for path in STORED.glob("*/model.safetensors")} - {"analyze"})
STATES = 1000


def session(model, **options):
    vf.export(model, "model.onnx", overwrite=True, **options)
    onnx.checker.check_model("model.onnx", full_check=True)
    return onnxruntime.InferenceSession("model.onnx")


def run(model, inputs):
    """The graph's outputs, once it has been seen to take no rows too."""
    graph = session(model)
    assert all(len(each) == 0 for each in graph.run(None, {name: x[:0] for name, x in inputs.items()}))
    return graph.run(None, inputs)


def check_trained(model, observations=None):
    space, model.epsilon = model.observation_space, 0
    space.seed(0)
    observations = observations or [space.sample() for _ in range(STATES)]
    found = run(model, {"observation": spaces.flatten(space, observations).astype(np.float32)})
    expected = model.action_values(observations) if model.control else model.predict(observations)
    np.testing.assert_allclose(found[0], expected, rtol=1e-4, atol=1e-5 * max(np.abs(expected).max(), 1))
    if model.control:
        acted = np.array([model.act(each) for each in observations])
        assert found[1].shape == acted.shape and np.isclose(found[1], acted).mean() > 0.995


def check_fitted(model):
    rng, columns = np.random.default_rng(0), {}
    for place, variable in enumerate(model.variables):
        if variable.labels:
            extra = (
                [] if variable.name == model.columns.allowed else ["never seen", variable.labels[0].upper()]
            )
            columns[variable.name] = rng.choice(np.array([*variable.labels, *extra], object), STATES)
        else:
            seen = model.schema.ranges[place]
            numbers = rng.uniform(seen.low - 0.5, seen.high + 0.5, STATES)
            columns[variable.name] = rng.choice([1, 1, 1, 1, np.nan], STATES) * np.where(
                rng.random(STATES) < 0.5, numbers, numbers.round()
            )
    found, states = run(model, columns), list(zip(*columns.values(), strict=True))
    np.testing.assert_allclose(found[0], model.predict(states), rtol=1e-5, atol=1e-5)
    if model.control:
        np.testing.assert_array_equal(found[1], model.best_actions(states))


@pytest.mark.filterwarnings("ignore::valuefn.UnfamiliarRows")
@pytest.mark.parametrize("kind", [kind for kind in KINDS if "function" not in kind])
def test_each_stored_kind(kind):
    model = vf.load(STORED / kind)
    if kind in REFUSED:
        with pytest.raises(vf.InputError, match=REFUSED[kind]):
            vf.export(model, "model.onnx")
        assert not Path("model.onnx").exists()
    else:
        (check_fitted if kind.startswith("fit") else check_trained)(model)


@pytest.mark.parametrize(
    ("env", "method", "features"),
    [
        ("CartPole-v1", "sarsa", "tiles:size=500"),
        ("Acrobot-v1", "sarsa", "tiles:over=0/1;2;3/4/5+coarse:centres=2"),
        ("CartPole-v1", "dqn:warmup=50,head=quantile:count=5;cvar=0.5", "mlp:hidden=6/5,units=tanh"),
        (Masked, "dqn:warmup=50", "mlp:hidden=4"),
        (lambda: Spot((40, 44, 3)), "dqn:warmup=250", "cnn:hidden=4,conv_norm=true,precision=float32"),
        (Beacon, "dqn:warmup=50", "mlp:hidden=4"),
    ],
)
def test_further_functions(env, method, features):
    check_trained(vf.train(env, method, features, steps=300, score=False).model)


def test_hashes_of_any_single_precision_number():
    model = vf.train("MountainCar-v0", "q", "hashed:size=16", steps=300, score=False).model
    numbers = np.float32([0, -0.0, 1, -2, 0.5, 0.99999994, 1.0000001, 3e38, -1e-38, 1e-45, 0.1, 1024])
    check_trained(model, [np.array([a, b]) for a in numbers for b in numbers])


@pytest.mark.parametrize("kind", ["dqn", "fit-action"])
def test_a_mask_can_be_an_input(kind):
    model, masks = vf.load(STORED / kind), np.array([[1, 0], [0, 1], [0, 0]], bool)
    state = np.zeros(4, np.float32) if kind == "dqn" else np.float64(1)
    given = {"observation" if kind == "dqn" else "state": np.array([state] * 3), "mask": masks}
    assert session(model, mask=True).run(["action"], given)[0].tolist() == [0, 1, model.act(state)]


def test_a_tabular_policy_as_a_table():
    model = vf.load(STORED / "q-in-python")
    valuefn("export", STORED / "q-in-python", "--out", "policy.csv")
    table = pd.read_csv("policy.csv")
    states = table[["state_0", "state_1", "state_2"]].to_numpy().tolist()
    assert len(table) == 32 * 11 * 2 and table.best_action.tolist() == [model.act(each) for each in states]
    assert table.value.to_numpy() == pytest.approx(model.predict(states))
    model = vf.load(STORED / "fit-action")
    vf.export(model, "moves.csv")
    assert pd.read_csv("moves.csv").best_action.tolist() == model.best_actions([0, 1, 2]).tolist()
    assert json.loads(session(model).get_modelmeta().custom_metadata_map["actions"]) == [0, 1]


@pytest.mark.parametrize(
    ("kind", "out", "message"),
    [
        ("sarsa", "a.csv", "continuous"),
        ("fit-splines", "a.csv", "no table"),
        ("sarsa", "a.pt", ".onnx, .csv"),
    ],
)
def test_refusals(kind, out, message):
    with pytest.raises(vf.InputError, match=message):
        vf.export(STORED / kind, out)


def test_nothing_is_replaced_unasked_and_python_code_is_refused():
    Path("mine.onnx").write_text("mine")
    with pytest.raises(vf.InputError, match="overwrite"):
        vf.export(STORED / "td", "mine.onnx")
    run = vf.train("MountainCar-v0", "sarsa", lambda state: state, steps=10, score=False)
    with pytest.raises(vf.InputError, match="Python code"):
        vf.export(run, "mine.onnx", overwrite=True)
    assert Path("mine.onnx").read_text() == "mine"


def test_a_table_says_which_states_the_policy_met():
    notes = vf.export(vf.train("CliffWalking-v1", "q"), "cliff.csv")["notes"]
    table = pd.read_csv("cliff.csv")
    assert table.state_0[table.met].tolist() == [*range(24, 37)] and "`met` is false" in notes[0]
