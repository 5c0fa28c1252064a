"""What is chosen for the user. No schedule depends on a run's length, so a run can be extended."""

from dataclasses import dataclass, field
from typing import Any

import jax
from llvmlite import binding

from valuefn.errors import InputError, unknown
from valuefn.neural.inputs import Inputs
from valuefn.neural.methods import CNN, MLP, Network


@dataclass(frozen=True)
class Recipe:
    """Defaults for the plan, the method, the network and the environment."""

    plan: dict[str, Any]
    method: dict[str, Any]
    network: dict[str, Any] = field(default_factory=dict)
    game: dict[str, Any] = field(default_factory=dict)


VECTORS = Recipe(
    plan={"steps": 100_000, "eval_every": 5_000, "gamma": 0.99},
    method={
        "alpha": "1e-3..1e-4@100000@geometric",
        "epsilon": "1..0.02@10000",
        "persist": 100,
        "n": 5,
        "greedy_returns": True,
        "double": True,
        "dueling": True,
        "target": 256,
        "replay": 100_000,
        "warmup": 500,
        "batch": 128,
        "every": 32,
        "updates": 8,
        "envs": 4,
        "loss": "squared",
        "optimiser": "adam",
        "optimiser_epsilon": 1e-8,
        "momentum": 0,
        "clip_gradient": 0,
        "clip_reward": 0,
        "life_ends": False,
        "eval_epsilon": 0,
    },
    network={"standardise": True, "layer_norm": True, "hidden": (128, 128)},
)

IMAGES = Recipe(
    plan={**VECTORS.plan, "steps": 200_000, "eval_every": 10_000},
    method={**VECTORS.method, "alpha": "5e-4..1e-4@200000@geometric", "n": 3, "target": 500, "batch": 32},
    network={"standardise": True, "layer_norm": True},
)

ATARI = Recipe(
    plan={**VECTORS.plan, "steps": 500_000, "eval_every": 50_000},
    method={
        **IMAGES.method,
        "alpha": "4e-4..1e-4@250000@geometric",
        "epsilon": "1..0.01@40000",
        "persist": 1,
        "n": 5,
        "greedy_returns": False,
        "double": False,
        "target": 1_000,
        "replay": 100_000,
        "warmup": 5_000,
        "every": 8,
        "updates": 2,
        "envs": 8,
        "optimiser_epsilon": 1e-5,
        "clip_reward": 1,
        "life_ends": True,
        "eval_epsilon": 0.001,
    },
    network=IMAGES.network,
)

NATURE = Recipe(
    plan={"steps": 50_000_000, "eval_every": 250_000, "gamma": 0.99},
    method={
        "alpha": 2.5e-4,
        "epsilon": "1..0.1@1000000",
        "persist": 1,
        "n": 1,
        "greedy_returns": False,
        "double": False,
        "dueling": False,
        "target": 10_000,
        "replay": 1_000_000,
        "warmup": 50_000,
        "batch": 32,
        "every": 4,
        "updates": 1,
        "envs": 1,
        "loss": "huber",
        "optimiser": "rmsprop",
        "optimiser_epsilon": 0.01 / 32**2,
        "momentum": 0,
        "clip_gradient": 0,
        "clip_reward": 1,
        "reward_unit": 1,
        "life_ends": True,
        "eval_epsilon": 0.05,
    },
    network={"standardise": False, "layer_norm": False, "size": "nature", "precision": "float32"},
    game={"repeat_action_probability": 0.0},
)

PRESETS = {"nature": NATURE}
_HIDDEN = {"nature": 512, "light": 256, "small": 128}
_LEAST_SIDE = 36
"""Of an image that is worth convolving with a stride."""


def recipe_for(preset: str | None, inputs: Inputs, game: bool) -> Recipe:
    if preset is None:
        return ATARI if game else IMAGES if inputs.pictures else VECTORS
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    return PRESETS[preset]


def network_for(given: Any, recipe: Recipe, inputs: Inputs) -> Network:
    """The network, with every setting filled in."""
    spec = given or (CNN() if inputs.pictures else MLP())
    if not isinstance(spec, Network):
        raise InputError(
            f"dqn needs a network, and {spec.name!r} is not one. Use --features mlp or cnn, or --method q."
        )
    spec = spec.fill(**recipe.network)
    if isinstance(spec, CNN):
        if not inputs.pictures:
            raise InputError(
                f"cnn needs images, and the observations are {inputs.space}. Use --features mlp."
            )
        large = min(min(picture.grid[:2]) for picture in inputs.pictures.values()) >= _LEAST_SIDE
        spec = spec.fill(size="light" if large else "small")
        spec = spec.fill(
            hidden=_HIDDEN[str(spec.size)], precision="bfloat16" if large and _has_bfloat16() else "float32"
        )
    return spec.fill(**VECTORS.network)


def _has_bfloat16() -> bool:
    """Whether learning runs on a processor that multiplies bfloat16 faster than float32."""
    return jax.default_backend() == "cpu" and bool(binding.get_host_cpu_features().get("avx512bf16"))
