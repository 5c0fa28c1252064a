import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest
from toys import Masked, valuefn, valuefn_json

import valuefn as vf
from valuefn.core.seeds import derive
from valuefn.store import files


def test_train_evaluate_and_report():
    done = valuefn("train", "MountainCar-v0", "--steps", "3e5", "--lam", 0.8, "--json")
    result = json.loads(done.stdout)
    assert (result["status"], result["steps"]) == ("finished", 300_000) and result["seconds"] > 0
    assert "sarsa:lam=0.8" in done.stderr and "300,000 of 300,000" in done.stderr
    assert Path("runs/MountainCar-v0/values.png").read_bytes().startswith(b"\x89PNG")
    score = valuefn_json("evaluate", "runs/MountainCar-v0", "--episodes", 20)
    assert -150 < score["interval"][0] <= score["mean_return"] <= score["interval"][1]
    assert (
        Path(valuefn_json("report", "runs/MountainCar-v0")["path"]).read_text().count("data:image/png") == 3
    )


def test_flags_win_over_a_settings_file():
    Path("run.toml").write_text(
        'steps = 200\nalpha = 0.5\n[method]\nname = "q"\n[env-args]\nis_slippery = false\n'
    )
    settings = valuefn_json(
        "train", "FrozenLake-v1", "--config", "run.toml", "--alpha", 0.25, "--set", "initial=1"
    )["settings"]
    assert (settings["steps"], settings["env_args"]) == (200, {"is_slippery": False})
    assert (settings["method"]["alpha"]["end"], settings["method"]["initial"]) == (0.25, 1)


def test_divergence_has_its_own_status_and_a_remedy():
    result = valuefn_json("train", "valuefn/BairdStar-v0", "--method", "td", "--out", "run", status=3)
    assert result["status"] == "diverged" and "--method gtd2" in result["message"]
    assert vf.resume("run").status == "diverged"
    with pytest.warns(UserWarning, match="diverged"):
        vf.load("run")


def test_analyze_gives_its_keys_and_its_report():
    result = valuefn_json("analyze", "valuefn/WTo2W-v0", "--out", "found")
    assert result["stable"] is False and result["min_stable_lam"] == pytest.approx(4 / 9)
    assert {
        "values",
        "start_value",
        "optimal_start_value",
        "mc_weights",
        "td_weights",
        "max_alpha",
    } <= result.keys()
    assert Path("found/report.html").read_text().count("data:image/png") == 3


def test_bad_input_ends_with_one_message_and_status_2():
    done = valuefn("train", "MountainCar-v0", "--method", "sarsaa", "--json", status=2)
    assert not done.stdout and done.stderr.count("\n") == 1 and "Did you mean 'sarsa'" in done.stderr
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gamma": 2}, "gamma"),
        ({"steps": 0}, "steps"),
        ({"seed": -1}, "seed"),
        ({"alpha": "fast"}, "alpha"),
        ({"epsilon": 1.5}, "epsilon"),
        ({"lamb": 0.5}, "Did you mean 'lam'"),
        ({"n": 3, "lam": 0.5}, "not both"),
        ({"method": "td", "epsilon": 0.1}, "Unknown td setting 'epsilon'"),
        ({"method": "q", "policy": "uniform"}, "finds its own policy"),
        ({"method": "td", "policy": [0, 1]}, "needs discrete states"),
        ({"method": "td", "policy": "nowhere"}, "not uniform, a run folder"),
        ({"env_args": {"speed": 3}}, "speed"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(settings, message):
    with pytest.raises(vf.InputError, match=message):
        vf.train("MountainCar-v0", out="run", **settings)
    assert not Path("run").exists()


def test_results_are_never_overwritten_unasked():
    vf.train("FrozenLake-v1", steps=100, out="run")
    Path("run/notes.txt").write_text("mine")
    with pytest.raises(vf.InputError, match="--overwrite"):
        vf.train("FrozenLake-v1", steps=200, out="run")
    with pytest.raises(vf.InputError, match="--overwrite"):
        vf.record("FrozenLake-v1", "run/curve.csv")
    assert vf.train("FrozenLake-v1", steps=200, out="run", overwrite=True).steps == 200
    assert Path("run/notes.txt").read_text() == "mine"


def test_a_run_acts_with_its_best_weights_and_predicts_with_its_last():
    run = vf.train("MountainCar-v0", alpha=0.5, epsilon=0.2, steps=400_000, eval_every=20_000)
    scores = run.curve["evaluation"]
    assert run.best_step == run.curve["step"][scores == np.nanmax(scores)][-1] < run.steps
    then = vf.train("MountainCar-v0", alpha=0.5, epsilon=0.2, steps=run.best_step, score=False).model
    states = run.model.typical()[1][:200]
    assert [run.model.act(state) for state in states] == list(then.action_values(states).argmax(axis=1))
    np.testing.assert_array_equal(run.model.predict(states), run.model.action_values(states).max(axis=1))


def test_no_two_streams_share_a_seed():
    seeds = []

    class Noting(Masked):
        def reset(self, seed=None, options=None):
            seeds.append(seed)
            return super().reset()

    def met(job):
        seeds.clear()
        job()
        return set(seeds)

    streams = []
    for seed in (0, 1):  # `endless` spares the probe, which is meant to be the same for every seed
        settings = {"steps": 400, "alpha": 0.1, "endless": False, "seed": seed}
        learning = met(partial(vf.train, Noting, score=False, **settings))
        run = vf.train(Noting, **settings)
        scoring = met(partial(vf.train, Noting, **settings)) - learning
        assert len(scoring) >= len(run.score.returns)
        streams += [learning, scoring, met(partial(vf.evaluate, run, 50, seed=seed))]
    assert sum(map(len, streams)) == len(set().union(*streams)) > 500
    assert derive(0, "a") != derive(0, "b")


def test_opening_a_run_imports_nothing_that_it_names():
    Path("trap.py").write_text("open('sprung', 'w')")
    vf.train("FrozenLake-v1", steps=100, out="run")
    for name in ("settings", "result"):
        path = Path(f"run/{name}.json")
        forged = json.dumps(files.read_json(path)).replace("FrozenLake-v1", "trap:<script>x</script>")
        files.write_json(path, json.loads(forged))
    valuefn("report", "run")
    assert not Path("sprung").exists() and "<script>" not in Path("run/report.html").read_text()


def test_a_recorded_log_holds_whole_transitions():
    assert valuefn_json("record", "Taxi-v4", "--out", "log.csv", "--steps", 500)["rows"] == 500
    log = {name: np.array(column) for name, column in pyarrow.csv.read_csv("log.csv").to_pydict().items()}
    mdp, going = vf.train("Taxi-v4", steps=1, score=False).source.mdp, ~(log["terminated"] | log["truncated"])
    np.testing.assert_array_equal(log["next_state"], mdp.successor[log["state"] * 6 + log["action"]])
    np.testing.assert_allclose(log["propensity"], mdp.target[log["state"], log["action"]])
    np.testing.assert_array_equal(log["next_state"][:-1][going[:-1]], log["state"][1:][going[:-1]])
    assert not going[-1] and (~going).sum() == len(set(log["episode"]))


def test_help_loads_no_numerical_library():
    probe = "import sys, valuefn.cli.app; print({'numpy', 'numba', 'pydantic', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "set()\n"


def test_a_plan_knows_every_method_before_any_is_imported():
    probe = (
        "import valuefn as vf; print(vf.Plan(method='td').method.name, vf.Plan(features='mlp').features.name)"
    )
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "td mlp\n"


def test_eval_every_adds_rows_to_the_curve_of_a_prediction():
    run = vf.train("valuefn/RandomWalk5-v0", "td", steps=100, eval_every=33, out="run")
    assert run.status == "finished" and run.curve["step"].tolist() == [33, 66, 99, 100]


def test_steps_may_be_given_as_text():
    vf.record("MountainCar-v0", "log.csv", steps="1_0")
    assert pyarrow.csv.read_csv("log.csv")["truncated"].to_pylist() == [False] * 9 + [True]
    vf.train("valuefn/RandomWalk5-v0", steps=100, out="run")
    assert vf.resume("run", steps="1_000").steps == 1000
