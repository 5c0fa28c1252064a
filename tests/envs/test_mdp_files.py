import json
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array
from toys import random_mdp

import valuefn as vf

GOOD = {"P": [[[0, 0.5], [0, 1]], [[0, 0], [0.25, 0]]], "R": [[1, 0], [2, 4]], "start": [1, 0], "gamma": 1}


def read(content, encoding="utf-8"):
    Path("mdp.json").write_text(json.dumps(content, indent=1, ensure_ascii=False), encoding=encoding)
    return vf.read_mdp("mdp.json")


def test_what_a_row_lacks_is_termination():
    assert vf.policy_values(read(GOOD), [0, 0]) == pytest.approx([2, 2])
    by_successor = read(GOOD | {"R": [[[0, 6], [0, 0]], [[9, 9], [0, 0]]]})
    assert vf.policy_values(by_successor, [0, 0]) == pytest.approx([3, 0])


def test_every_spelling_gives_the_same_problem():
    np.savez("mdp.npz", **GOOD)
    typed = {f" {key.swapcase()}": value for key, value in GOOD.items()} | {"behavior": None, "name": "é"}
    sparse = vf.FiniteMDP.from_arrays(**GOOD | {"P": csr_array(np.reshape(GOOD["P"], (4, 2)))})
    saved = [read(typed, encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")]
    for mdp in (vf.read_mdp("mdp.npz"), sparse, *saved):
        np.testing.assert_array_equal(vf.policy_values(mdp), vf.policy_values(read(GOOD)))


@pytest.mark.parametrize("name", ["saved.json", "saved.npz"])
def test_a_saved_mdp_comes_back_whole(name):
    mdp = random_mdp(0, off_policy=True).with_(
        features=np.eye(5, 7), initial_weights=range(7), weighting=range(5)
    )
    vf.write_mdp(mdp, name)
    np.testing.assert_allclose(vf.analyze(name).td_weights, vf.analyze(mdp).td_weights, atol=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"P": [[[-0.5, 1], [0, 1]], [[0, 0], [0, 0]]]}, "State 0, action 0 has a negative probability"),
        ({"P": [[[0, 1], [0, 1]], [[0, 0], [0.7, 0.7]]]}, "state 1, action 1 sum to 1.4, more than 1"),
        ({"P": [[[0, 1], [0]], [[0, 0], [0, 0]]]}, "P must hold only numbers, in rows of equal length"),
        ({"P": [[0, 1], [0, 0]]}, r"P must have the shape \(states, actions, states\)"),
        ({"R": [1, 2]}, "R must have the shape"),
        ({"R": [[1, None], [2, 4]]}, r"R\[0\]\[1\] is not a finite number"),
        ({"start": [0.5, 0.2]}, "start sum to 0.7"),
        ({"start": [1]}, "start must have the shape"),
        ({"start": None}, "start is missing"),
        ({"gamma": 1.5}, "gamma"),
        ({"features": [[1]]}, "features has 1 rows"),
        ({"features": [[1], [2]], "initial_weights": [1, 2]}, "initial_weights must have the shape"),
        ({"policy": [[1, 0], [0.9, 0.9]]}, r"policy\[1\] sum to 1.8"),
        ({"behaviour": [[1, 0], [0.5, 0.5]]}, "takes action 1 in state 0, and the behaviour never does"),
        ({"weighting": [0, 0]}, "at least one positive"),
        ({"terminal": [0, 1]}, "terminal does not go with P and R"),
        ({"features": [[1], [2]], "feature_value": [1]}, "feature_value does not go with features"),
        ({"feature_state": [0.5], "feature_column": [0], "feature_value": [1]}, "must be a whole number"),
        ({"mask": [[0, 1], [1, 2]]}, r"mask\[1\]\[1\] must be true or false"),
        ({"Gamma": 0.5}, "gamma is there twice"),
        ({"polcy": [0, 0]}, "Did you mean 'policy'"),
    ],
)
def test_a_faulty_file_is_refused_with_its_fault(change, message):
    with pytest.raises(vf.InputError, match=f"mdp.json.*{message}"):
        read(GOOD | change)


def test_a_file_that_is_no_mdp_is_refused():
    Path("broken.json").write_text('{"P": [')
    np.savez("pickled.npz", P=np.array([{}], object))
    for name in ("broken.json", "pickled.npz", "absent.json"):
        with pytest.raises(vf.InputError, match=name):
            vf.read_mdp(name)
