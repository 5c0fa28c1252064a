"""Published settings of DQN. `docs/deep.md` says where each departs from its paper."""

from typing import Any

from valuefn.errors import unknown

Recipe = dict[str, Any]

_AS_PUBLISHED: Recipe = {
    "gamma": 0.99, "persist": 1, "greedy_returns": False, "batch": 32, "envs": 1, "momentum": 0,
    "clip_reward": 1, "life_ends": True, "reward_unit": 1, "game": {"repeat_action_probability": 0.0},
}  # fmt: skip
_NATURE: Recipe = _AS_PUBLISHED | {
    "steps": 50_000_000, "eval_every": 250_000, "alpha": 2.5e-4, "epsilon": "1..0.1@1000000", "n": 1,
    "double": False, "dueling": False, "target": 10_000, "replay": 1_000_000, "warmup": 50_000, "every": 4,
    "updates": 1, "loss": "huber", "optimiser": "rmsprop", "optimiser_epsilon": 0.01 / 32**2,
    "clip_gradient": 0, "eval_epsilon": 0.05, "standardise": False, "layer_norm": False, "hidden": None,
    "size": "nature", "precision": "float32",
}  # fmt: skip
"""Mnih et al. (2015)."""

_RAINBOW: Recipe = {"double": True, "dueling": True, "n": 3, "head": "quantile", "sampler": "prioritised"}
"""Hessel et al. (2018)."""
_RAINBOW_GAME: Recipe = _NATURE | _RAINBOW | {
    "alpha": 6.25e-5, "optimiser": "adam", "optimiser_epsilon": 1.5e-4, "target": 8_000, "warmup": 20_000,
    "epsilon": "1..0.01@62500", "eval_epsilon": 0.001, "head": "quantile:count=51",
    "sampler": "prioritised:alpha=0.5,beta=0.4..1@50000000",
}  # fmt: skip

_EFFICIENT: Recipe = {
    "double": True, "dueling": True, "n": "10..3@10000@geometric", "weight_decay": 0.1,
    "every": 8, "updates": 16, "target": 8, "tau": 0.08, "envs": 4, "batch": 32,
}  # fmt: skip
"""After BBF (Schwarzer et al., 2023). The target network moves 0.005 of the way for each update."""
_EFFICIENT_GAME: Recipe = {
    "steps": 100_000, "eval_every": 20_000, "warmup": 2_000, "shift": 4, "game": _AS_PUBLISHED["game"],
    "alpha": "5e-4..1e-4@1e5@geometric", "epsilon": "1..0.003@10000",
}  # fmt: skip


def recipe(name: str, usual: Recipe, game: bool) -> Recipe:
    """A preset's settings. Outside Atari, the later two add their parts to the `usual` ones."""
    presets = {
        "nature": _NATURE,
        "rainbow": _RAINBOW_GAME if game else usual | _RAINBOW,
        "data-efficient": usual | _EFFICIENT | (_EFFICIENT_GAME if game else {}),
    }
    if name not in presets:
        raise unknown("preset", name, presets)
    return presets[name]
