"""Default settings of the plan, the method and the network, each of which takes the names that it has.

Each schedule is written for its recipe's `steps`, and is stretched to follow the run's. They were tuned on
the problems in `docs/figures.md`.
"""

from typing import Any

from valuefn.core.schedules import as_schedule, following
from valuefn.errors import InputError
from valuefn.features.base import Features
from valuefn.methods.base import Method
from valuefn.methods.parts.base import imported
from valuefn.methods.parts.exploration import Greedy
from valuefn.methods.parts.heads import Head, Quantile
from valuefn.methods.plan import Plan
from valuefn.neural import presets
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import NetworkInputs
from valuefn.neural.methods import CNN, DQN, GRU, MLP, Network, StreamQ
from valuefn.neural.presets import Recipe
from valuefn.online.probe import Probe


def _columns(shared: Recipe, **rows: tuple[Any, ...]) -> list[Recipe]:
    """One recipe for each column of a table."""
    return [shared | dict(zip(rows, column, strict=True)) for column in zip(*rows.values(), strict=True)]


VECTORS, IMAGES, ATARI = _columns(
    {"gamma": 0.99, "momentum": 0, "clip_gradient": 0, "replay": 100_000, "dueling": True, "persist": 100}
    | {"loss": "squared", "optimiser": "adam", "standardise": True, "layer_norm": True},
    steps=(100_000, 200_000, 500_000),
    eval_every=(5_000, 10_000, 20_000),
    alpha=("1e-3..1e-4@1e5@geometric", "5e-4..1e-4@2e5@geometric", "5e-4..1e-4@5e5@geometric"),
    epsilon=("1..0.02@10000", "1..0.02@10000", "1..0.003@50000"),
    n=(5, 3, "10..3@150000@geometric"),
    greedy_returns=(True, True, False),
    double=(True, True, False),
    target=(256, 500, 8),
    warmup=(500, 500, 2_000),
    batch=(128, 32, 32),
    every=(32, 32, 8),
    updates=(8, 8, 8),
    envs=(4, 4, 8),
    optimiser_epsilon=(1e-8, 1e-8, 1e-5),
    clip_reward=(0, 0, 1),
    life_ends=(False, False, True),
    eval_epsilon=(0, 0, 0.001),
    hidden=((128, 128), None, None),
)
"""For DQN. Where `hidden` is None, it goes with the size of the convolutions."""
ATARI |= {"tau": 0.01, "sampler": "prioritised", "shift": 4, "weight_decay": 0.3, "large": "deep"}

ROLLOUTS, IMAGE_ROLLOUTS, ATARI_ROLLOUTS = _columns(
    VECTORS | {"persist": 1, "n": None, "lam": 0.65, "greedy_returns": False, "dueling": False},
    clip_gradient=(10, 10, 10),
    steps=(500_000, 2_000_000, 2_000_000),
    eval_every=(10_000, 100_000, 100_000),
    alpha=("1e-3..1e-4@500000@geometric", "1e-3..1e-4@2000000", "4e-4..1e-4@2000000"),
    epsilon=("1..0.02@100000", "1..0.03@200000", "1..0.03@200000"),
    envs=(32, 64, 32),
    every=(1024, 2048, 1024),
    epochs=(4, 2, 2),
    hidden=((128, 128), None, None),
)
IMAGE_ROLLOUTS["conv_norm"] = ATARI_ROLLOUTS["conv_norm"] = True
ATARI_ROLLOUTS |= {k: ATARI[k] for k in ("optimiser_epsilon", "clip_reward", "life_ends", "eval_epsilon")}

SIMULATIONS, ENDLESS = _columns(
    ROLLOUTS | {"envs": 128, "every": 2048, "batch": 256, "epochs": 2, "dueling": True},
    lam=(0.7, 0.8),
    steps=(4_000_000,) * 2,
    eval_every=(400_000,) * 2,
    alpha=("2e-3..1e-5@4e6@geometric",) * 2,
    epsilon=("1..0.05@1e6",) * 2,
    spread=(30, 30),
    pilot=(300_000,) * 2,
    hidden=((64, 64),) * 2,
    layer_norm=(False, False),
    squash=(False, False),
    centring=(False, True),
    restart=(0, 50),
)
"""For the user's own compiled simulator, whose steps are cheap; the second if its rewards go on for long.

The costs of stock and queues grow without bound, which a network follows only if nothing squashes it.
"""

PREDICTION, EPISODES = _columns(
    ROLLOUTS | {"eval_every": None, "lam": 0.8, "every": 512, "epochs": 1, "hidden": (64, 64)},
    steps=(500_000, 1_000_000),
    alpha=("2e-3..2e-5@500000@geometric", "1e-3..1e-6@1000000@geometric"),
)
"""The returns of one episode share their noise, which takes more and smaller steps to average out."""

STREAMING: Recipe = {
    "gamma": 0.99, "steps": 500_000, "eval_every": 25_000, "alpha": 1, "kappa": 2, "lam": 0.8,
    "epsilon": "1..0.01@25000", "envs": 1, "reward_unit": 1,
    "hidden": (32, 32), "layer_norm": True, "standardise": True, "squash": False,
}  # fmt: skip
"""As in its paper. Its scales go on adapting from those that it starts with."""

PYTHON_VECTORS = {"steps": 300_000, "alpha": "1e-3..3e-5@3e5@geometric"}
"""For DQN in Python, where the environments are the user's own, and harder than the twins."""

TRACES_ON_A_LOG = 16
"""The most stretches of a log that are followed at once. Each should be much longer than its trace."""

_HIDDEN = {"nature": 512, "deep": 128, "light": 256, "small": 128}
_LEAST_SIDE = 36
"""Of an image that is worth convolving with a stride."""


def recipe_for(
    method: Method, preset: str | None, inputs: NetworkInputs, game: bool, simulated: Probe | None
) -> Recipe:
    """`simulated` is random play in the user's own compiled simulator, if it is one."""
    if preset is not None:
        if not isinstance(method, DQN):
            raise InputError(f"The preset {preset} is for dqn. Leave it out, or --method {method.name}.")
        return presets.recipe(preset, recipe_for(method, None, inputs, game, simulated), game)
    if isinstance(method, StreamQ):
        return STREAMING
    if isinstance(method, DQN):
        return ATARI if game else IMAGES if inputs.images else VECTORS
    if not method.control:
        recipe = EPISODES if Hyperparameters.of(method).episodic else PREDICTION
        return recipe | {"hidden": None} if inputs.images else recipe
    if simulated and not inputs.images:
        length = simulated.length or simulated.experience.source.limit or simulated.late_end
        restart = max(ENDLESS["restart"], int(length) // 8)  # a quarter of the copies play whole episodes
        return ENDLESS | {"restart": restart} if simulated.continuing else SIMULATIONS
    return ATARI_ROLLOUTS if game else IMAGE_ROLLOUTS if inputs.images else ROLLOUTS


def adjustments(plan: Plan, method: Method, inputs: NetworkInputs, cheap: bool) -> Recipe:
    """What a recipe changes for a task that never ends, and where steps are not `cheap`."""
    if plan.preset == "nature" or not method.control or isinstance(method, StreamQ):
        return {}
    changes: Recipe = {"centring": True, "restart": ENDLESS["restart"]} if plan.endless else {}
    if isinstance(method, DQN) and not cheap:
        changes |= {"eval_every": 20_000} | ({} if inputs.images else PYTHON_VECTORS)
    return changes | (
        {"eval_every": 50_000} if not cheap and not isinstance(method, DQN) and not inputs.images else {}
    )


def stretchable(recipe: Recipe) -> Recipe:
    """The recipe, with schedules that follow the run's length."""
    names = [name for name in ("alpha", "epsilon", "n", "lam") if recipe.get(name) is not None]
    return recipe | {name: following(recipe[name], recipe["steps"]) for name in names}


def warmed(recipe: Recipe) -> Recipe:
    """For weights that start from a stored model: the step size of a run's middle, and little exploration."""
    alpha, epsilon = as_schedule(recipe["alpha"]), as_schedule(recipe["epsilon"])
    gentle = alpha.replace(start=alpha.at(alpha.steps // 2)), epsilon.replace(start=max(epsilon.end, 0.1))
    return recipe | dict(zip(("alpha", "epsilon"), gentle, strict=True))


def steps_for_log(rows: int) -> int:
    """The most steps that each network learns from."""
    return min(max(50 * rows, 100_000), 2_000_000)


def recipe_for_log(rows: int, steps: int, network: Features | None) -> Recipe:
    batch = 256 if rows > 100_000 else 128 if rows > 5_000 or isinstance(network, GRU) else 32
    return PREDICTION | {"alpha": f"2e-3..1e-4@{steps}@geometric", "lam": 0.9, "batch": batch}


def network_for(given: Features | None, recipe: Recipe, inputs: NetworkInputs) -> Network:
    """The network, with every setting filled in."""
    spec = given if isinstance(given, Network) else CNN() if inputs.images else MLP()
    spec = spec.fill(**recipe, width=64, span=32)
    if isinstance(spec, CNN):
        if not inputs.images:
            raise InputError(
                f"cnn needs images, and the observations are {inputs.space}. Use --features mlp."
            )
        large = min(min(image.grid[:2]) for image in inputs.images.values()) >= _LEAST_SIDE
        size = spec.size or (recipe.get("large", "light") if large else "small")
        return spec.fill(size=size, hidden=_HIDDEN[size], precision="float32")
    return spec.fill(hidden=VECTORS["hidden"])


def for_parts(method: Method, recipe: Recipe) -> Recipe:
    """The recipe, with the defaults that the chosen parts bring with them."""
    given = method.values()
    chosen = recipe | {name: value for name, value in given.items() if value is not None}
    changes: Recipe = {"tau": None} if given.get("target") is not None else {}
    if isinstance(imported(Head.read(chosen.get("head") or "mean")), Quantile):
        changes["loss"] = "absolute"
    if given.get("exploration") not in (None, Greedy()):
        changes["epsilon"] = 0
    if (given.get("tau") or 1) < 1:
        changes["target"] = chosen["every"]
    elif given.get("tau") and recipe.get("tau"):  # copies, which must lag as the average would have
        changes["target"] = round(recipe["target"] / recipe["tau"])
    if given.get("replay") == 0:
        changes["sampler"] = None
    return recipe | changes
