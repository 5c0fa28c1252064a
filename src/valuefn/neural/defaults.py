"""Default settings. No schedule depends on a run's length, so a run can be extended.

`NATURE` follows Mnih et al. (2015). The others were tuned on the problems in `docs/figures.md`.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from valuefn.errors import InputError, unknown
from valuefn.features.base import Features
from valuefn.methods.base import Method
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import NetworkInputs
from valuefn.neural.methods import CNN, DQN, GRU, MLP, Network
from valuefn.neural.xla_internals import has_bfloat16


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

ROLLOUTS = Recipe(
    plan={"steps": 500_000, "eval_every": 10_000, "gamma": 0.99},
    method={
        **VECTORS.method,
        "alpha": "1e-3..1e-4@500000@geometric",
        "epsilon": "1..0.02@100000",
        "persist": 1,
        "n": None,
        "lam": 0.65,
        "greedy_returns": False,
        "dueling": False,
        "envs": 32,
        "every": 1024,
        "batch": 128,
        "epochs": 4,
        "clip_gradient": 10,
    },
    network=VECTORS.network,
)

IMAGE_ROLLOUTS = Recipe(
    plan={**ROLLOUTS.plan, "steps": 2_000_000, "eval_every": 100_000},
    method={
        **ROLLOUTS.method,
        "alpha": "1e-3..1e-4@2000000",
        "epsilon": "1..0.03@200000",
        "envs": 64,
        "every": 2048,
        "epochs": 2,
    },
    network=IMAGES.network,
)

ATARI_ROLLOUTS = Recipe(
    plan=IMAGE_ROLLOUTS.plan,
    method={
        **IMAGE_ROLLOUTS.method,
        **{
            name: ATARI.method[name]
            for name in ("optimiser_epsilon", "clip_reward", "life_ends", "eval_epsilon")
        },
        "alpha": "4e-4..1e-4@2000000",
        "envs": 32,
        "every": 1024,
    },
    network=IMAGES.network,
)

PREDICTION = Recipe(
    plan={"steps": 500_000, "gamma": 0.99},
    method={**ROLLOUTS.method, "alpha": "2e-3..2e-5@500000@geometric", "lam": 0.8, "every": 512, "epochs": 1},
    network={"standardise": True, "layer_norm": True, "hidden": (64, 64)},
)

EPISODES = Recipe(
    plan=PREDICTION.plan | {"steps": 1_000_000},
    method=PREDICTION.method | {"alpha": "1e-3..1e-6@1000000@geometric"},
    network=PREDICTION.network,
)
"""The returns of one episode share their noise, which takes more and smaller steps to average out."""

TRACES_ON_A_LOG = 16
"""The most stretches of a log that are followed at once. Each should be much longer than its trace."""

PRESETS = {"nature": NATURE}
_HIDDEN = {"nature": 512, "light": 256, "small": 128}
_LEAST_SIDE = 36
"""Of an image that is worth convolving with a stride."""


def recipe_for(method: Method, preset: str | None, inputs: NetworkInputs, game: bool) -> Recipe:
    if preset is not None:
        if preset not in PRESETS:
            raise unknown("preset", preset, PRESETS)
        if not isinstance(method, DQN):
            raise InputError(f"The preset {preset} is for dqn. Leave it out, or --method {method.name}.")
        return PRESETS[preset]
    if isinstance(method, DQN):
        return ATARI if game else IMAGES if inputs.images else VECTORS
    if not method.control:
        recipe = EPISODES if Hyperparameters.of(method).episodic else PREDICTION
        return replace(recipe, network=IMAGES.network) if inputs.images else recipe
    return ATARI_ROLLOUTS if game else IMAGE_ROLLOUTS if inputs.images else ROLLOUTS


def steps_for_log(rows: int) -> int:
    """The most steps that each network learns from."""
    return min(max(50 * rows, 100_000), 2_000_000)


def recipe_for_log(rows: int, steps: int, network: Features | None) -> Recipe:
    batch = 256 if rows > 100_000 else 128 if rows > 5_000 or isinstance(network, GRU) else 32
    method = {"alpha": f"2e-3..1e-4@{steps}@geometric", "lam": 0.9, "batch": batch}
    return replace(PREDICTION, method=PREDICTION.method | method)


def network_for(given: Any, recipe: Recipe, inputs: NetworkInputs) -> Network:
    """The network, with every setting filled in."""
    spec = (given or (CNN() if inputs.images else MLP())).fill(**recipe.network, width=64, span=32)
    if isinstance(spec, CNN):
        if not inputs.images:
            raise InputError(
                f"cnn needs images, and the observations are {inputs.space}. Use --features mlp."
            )
        large = min(min(image.grid[:2]) for image in inputs.images.values()) >= _LEAST_SIDE
        spec = spec.fill(size="light" if large else "small")
        spec = spec.fill(
            hidden=_HIDDEN[str(spec.size)], precision="bfloat16" if large and has_bfloat16() else "float32"
        )
    return spec.fill(**VECTORS.network)
