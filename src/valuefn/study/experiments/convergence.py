"""Which methods converge, on- and off-policy, with a table, linear features and a network.

Monte Carlo and residual gradient descend a loss, and converge everywhere. TD does not. Off-policy it fails on
w → 2w as soon as the states share a weight. On-policy it fails only with a nonlinear function: on a ring of
three states, it climbs the spiral of Tsitsiklis and Van Roy (1997). No problem has rewards, so every true
value is 0. The networks are left out if JAX is not installed.
"""

import importlib.util
from typing import Any

import numpy as np

import valuefn as vf
from valuefn.study.experiments import Outcome, panels

PHASES = 2 * np.pi * np.arange(3) / 3
CIRCLE = np.column_stack([np.cos(PHASES), np.sin(PHASES)])
STAY_OR_MOVE = (np.eye(3) + np.roll(np.eye(3), -1, axis=1))[:, None] / 2
RING = vf.FiniteMDP.from_arrays(
    0.95 * STAY_OR_MOVE, np.zeros((3, 1)), np.full(3, 1 / 3), 0.95, features=CIRCLE, initial_weights=[1, 0]
)
W_TO_2W = vf.FiniteMDP.from_arrays(
    P=[[[0, 1]], [[0, 0]]], R=[[0], [0]], start=[1, 0], gamma=0.9, features=[[1], [2]], initial_weights=[1]
).with_(weighting=[0.95, 0.05])
"""The second state is seldom updated, as if the behaviour mostly avoided it."""
METHODS = {"Monte Carlo": "mc", "TD(0)": "td:lam=0", "residual gradient": "residual-gradient"}
DIVERGING = {("TD(0)", "on", "network"), ("TD(0)", "off", "linear"), ("TD(0)", "off", "network")}


def networks() -> dict[str, Any]:
    """A network for each problem. A state arrives one-hot."""
    import equinox as eqx
    import jax.numpy as jnp

    class Spiral(eqx.Module):
        turn: Any

        def __call__(self, state: Any) -> Any:
            return jnp.exp(0.2 * self.turn) * jnp.cos(self.turn - state @ PHASES)

    class Rectifier(eqx.Module):
        inner: Any
        outer: Any

        def __call__(self, state: Any) -> Any:
            return self.outer * jnp.maximum(self.inner * (state @ np.array([1, 2])), 0)

    return {"on": lambda *_: Spiral(jnp.zeros(1)), "off": lambda *_: Rectifier(jnp.ones(1), jnp.ones(1))}


def run() -> Outcome:
    columns: dict[tuple[str, str], dict[str, Any]] = {}
    for policy in ("on", "off"):
        columns[policy, "table"] = {"features": "table", "initial": 1, "alpha": 0.01}
        columns[policy, "linear"] = {"alpha": 0.01}
        if importlib.util.find_spec("jax"):
            network = vf.OwnNetwork(networks()[policy])
            columns[policy, "network"] = {"features": network, "alpha": 0.2, "batch": 32}
    figure, (curves, table) = panels(2)
    claims, diverged = [], np.zeros((len(METHODS), len(columns)))
    for row, (name, method) in enumerate(METHODS.items()):
        for column, ((policy, function), settings) in enumerate(columns.items()):
            learned = vf.train(RING if policy == "on" else W_TO_2W, method, steps=50_000, **settings)
            errors, fails = learned.curve["true_error"], (name, policy, function) in DIVERGING
            diverged[row, column] = learned.status == "diverged"
            claim = f"{name}, {policy}-policy, {function}: {'diverges' if fails else 'converges'}"
            held = diverged[row, column] if fails else errors[-1] < 0.1
            claims.append((claim, f"error {errors[-1]:.2g}", held))
            table.text(column, row, "✗" if diverged[row, column] else "✓", ha="center", va="center", size=16)
            if name == "TD(0)":
                curves.plot(learned.curve["step"], errors, label=f"{policy}-policy, {function}")
    curves.set(title="TD(0)", xlabel="step", ylabel="value error")
    curves.set(xscale="log", yscale="log", ylim=(1e-4, 1e4))
    curves.legend(frameon=False, fontsize=7, loc="lower left")
    table.imshow(diverged, cmap="RdYlGn_r", vmin=-0.6, vmax=1.6, aspect="auto")
    table.set_xticks(range(len(columns)), [f"{function}\n{policy}" for policy, function in columns], size=8)
    table.set_yticks(range(len(METHODS)), [name.replace(" ", "\n") for name in METHODS])
    table.set(title="Does it converge?", xlabel="function, on- or off-policy")
    return figure, claims
