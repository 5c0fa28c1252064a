"""Tries every method on every kind of function and source of experience, and writes docs/combinations.md.

    python tests/combinations.py [NAME ...]

A cell that neither learns nor is refused gets ✗. Naming methods, functions, sources, `refused` or ✗
renews only those cells.
"""

import itertools
import re
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import valuefn as vf
from valuefn.methods.base import Method

PAGE = Path(__file__).parents[1] / "docs" / "combinations.md"
METHODS = [name for name in Method.built_in if not Method.parse(name).plans]
FUNCTIONS = "table", "tiles", "trees", "mlp", "cnn", "gru"
GAMMA, STATES, LEARNS, FAILS = 0.9, range(3), "✓", "✗"
PAYS, VALUES, RIGHT = (1, -2, 3), (1.63, 0.7, 3), [0, 1, 0]
INTRODUCTION = """# Combinations

Which method works with which function, on which source of experience. `python tests/combinations.py` writes
this page by trying every cell. ✓ means that it learned the values, or the best policy, of a three-state
problem. A number means that it is refused before learning starts, for the reason under that number. `tiles`
stands for the [linear features](features.md), which all share each method's one rule.
`rollout` and `exact` are not listed: they take only [a compiled simulator](planning.md).
"""


class Corridor(gym.Env):
    """Three states in a row. For control, a wrong action pays 0.3 and ends it, and three right ones pay 1."""

    action_space, consolation = spaces.Discrete(2), 0.3

    def __init__(self, control, function):
        self.control = control
        self.observation_space, self.looks = {
            "table": (spaces.Discrete(3), list(STATES)),
            "cnn": (spaces.Box(0, 255, (9, 9, 1), np.uint8), [picture(state) for state in STATES]),
        }.get(function, (spaces.Box(0, 2, (1,)), [np.float32([state]) for state in STATES]))

    def outcome(self, state, action):
        """The reward, and whether the episode ends."""
        if not self.control:
            return PAYS[state] + 0.1 * (action - 0.5), state == 2
        return (float(state == 2), state == 2) if action == RIGHT[state] else (self.consolation, True)

    def reset(self, seed=None, options=None):
        self.state = 0
        return self.looks[0], {}

    def step(self, action):
        reward, over = self.outcome(self.state, action)
        self.state += not over
        return self.looks[self.state], reward, over, False, {}


def picture(state):
    image = np.zeros((9, 9, 1), np.uint8)
    image[3 * state : 3 * state + 3] = 255
    return image


def gamma_of(method):
    return 1 if Method.parse(method).differential else GAMMA


def train(problem, method, function):
    steps = 4_000 if method == "dqn" else 20_000 if function in ("table", "tiles") else 40_000
    return vf.train(problem, method, function, gamma=gamma_of(method), steps=steps, score=False).model


def from_environment(method, function, control):
    return train(lambda: Corridor(control, function), method, function), Corridor(control, function).looks


def from_mdp(method, function, control):
    P, R = np.zeros((3, 2, 3)), np.zeros((3, 2))
    for state, action in np.ndindex(3, 2):
        R[state, action], over = Corridor(control, function).outcome(state, action)
        P[state, action, min(state + 1, 2)] = not over
    return train(vf.FiniteMDP.from_arrays(P, R, [1, 0, 0], GAMMA), method, function), list(STATES)


def from_log(method, function, control):
    env, rng, rows = Corridor(control, "table"), np.random.default_rng(0), []
    for episode in range(1500):
        state, over = env.reset()[0], False
        while not over:
            action = int(rng.integers(2))
            after, reward, over, _, _ = env.step(action)
            rows.append({"episode": episode, "state": state, "move": action, "reward": reward})
            state = after
    columns = {"episode": "episode", "state": "state", "action": "move" if control else None}
    return vf.fit(rows, method, function, gamma=GAMMA, **columns).model, [[state] for state in STATES]


def from_own_loop(method, function, control):
    env = Corridor(control, function)
    learner = vf.Learner(env.observation_space, env.action_space, method, function, gamma=gamma_of(method))
    for _ in range(4000):
        seen, over = env.reset()[0], False
        while not over:
            action = learner.act(seen)
            after, reward, over, _, _ = env.step(action)
            learner.update(seen, action, reward, after, over)
            seen = after
    return learner.model, env.looks


SOURCES = {
    "A Python environment": from_environment,
    "A known MDP": from_mdp,
    "A log": from_log,
    "Your own loop": from_own_loop,
}


def attempt(source, method, function):
    """✓, or the reason for the refusal. A method that learns the wrong thing fails an assertion."""
    control = Method.parse(method).control
    # By the reward a step, 0.3 at once is nearly as good as 1 in three steps.
    Corridor.consolation = -0.3 if Method.parse(method).differential else 0.3
    try:
        model, states = SOURCES[source](method, function, control)
    except vf.InputError as error:
        said = re.sub(rf"(?<=and not ){method}\b(:\S*\w)?", "this method", str(error))
        return re.sub(rf"^{method}\b", "This method", said)
    if control:
        model.reset()
        assert (chosen := [int(model.act(state)) for state in states]) == RIGHT, chosen
    else:
        np.testing.assert_allclose(model.predict(states), VALUES, atol=0.2)
    return LEARNS


def read():
    """What the page says of each source, method and function."""
    text = PAGE.read_text(encoding="utf-8") if PAGE.exists() else ""
    meanings, cells = dict(re.findall(r"^(\d+)\. (.*)", text, re.MULTILINE)), {}
    for section in text.split("\n## ")[1:]:
        functions = re.findall(r"^\| Method \| (.*) \|$", section, re.MULTILINE)
        for method, row in re.findall(r"^\| `(\S+)` \| (.*) \|$", section, re.MULTILINE):
            for function, mark in zip(functions[0].split(" | "), row.split(" | "), strict=True):
                cells[section.partition("\n")[0], method, function] = meanings.get(mark, mark)
    return cells


def write(cells):
    lines, marks = [INTRODUCTION], {LEARNS: LEARNS, FAILS: FAILS}
    for source in SOURCES:
        lines += [
            f"## {source}\n",
            f"| Method | {' | '.join(FUNCTIONS)} |",
            "| --- |" + " :-: |" * len(FUNCTIONS),
        ]
        for method in sorted(METHODS):
            row = [marks.setdefault(cells[source, method, each], str(len(marks) - 1)) for each in FUNCTIONS]
            lines.append(f"| `{method}` | {' | '.join(row)} |")
        lines.append("")
    lines += ["## Reasons\n", *(f"{mark}. {reason}" for reason, mark in marks.items() if mark != reason)]
    PAGE.write_text("\n".join(lines) + "\n", encoding="utf-8")


def main():
    cells = dict.fromkeys(itertools.product(SOURCES, METHODS, FUNCTIONS), FAILS) | read()
    named = set(sys.argv[1:])
    for cell in [
        cell
        for cell, said in cells.items()
        if not named or named & {*cell, said if said in (LEARNS, FAILS) else "refused"}
    ]:
        began = time.perf_counter()
        try:
            said = cells[cell] = attempt(*cell)
        except Exception as error:
            said, cells[cell] = f"{FAILS} {error!r}", FAILS
        print(*cell, f"{time.perf_counter() - began:.1f} s", said, sep="; ", flush=True)
        write(cells)
    sys.exit(FAILS in cells.values())


if __name__ == "__main__":
    main()
