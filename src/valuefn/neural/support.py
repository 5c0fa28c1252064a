"""Which methods and settings go with which networks."""

from typing import Any

from valuefn.errors import InputError
from valuefn.features.base import Features
from valuefn.methods.base import Method
from valuefn.methods.parts.base import imported
from valuefn.methods.parts.heads import Quantile
from valuefn.methods.parts.losses import Squared
from valuefn.methods.parts.samplers import Uniform
from valuefn.methods.plan import Plan
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import NetworkInputs
from valuefn.neural.methods import DQN, GRU, MLP, Network, StreamQ
from valuefn.neural.model import TrainedNetwork
from valuefn.neural.network import QNetwork

_MOST_PAIRED = 4096
"""Action-in runs the network once for each action in each state."""


def check(method: Method, features: Features | None) -> None:
    """Refuse what no network can do."""
    name = method.name
    method.check_network()
    if features is not None and not isinstance(features, Network):
        if any(part.neural for part in features.parts):
            raise InputError("A network learns its own features, so it cannot be joined with others.")
        raise InputError(
            f"{name} needs a network, and {features.name!r} is not one. "
            "Use --features mlp or cnn, or --method q."
        )
    given = method.values()
    if isinstance(given["alpha"], str):
        raise InputError(f"A network counts no visits, so it has no step size {given['alpha']}. Use 0.001.")
    if given.get("first_visit"):
        raise InputError("A network counts no visits, so it learns from all. Leave out first_visit.")
    if given.get("initial"):
        raise InputError("A network starts from random weights. Leave out initial.")
    hp = Hyperparameters.of(method)
    if hp.trace not in (None, "accumulating"):
        raise InputError(f"{hp.trace} traces need linear features. Use trace=accumulating, or none.")
    if hp.trace and hp.epochs > 1:
        raise InputError("With a trace, each step is learned once, in order. Leave out epochs.")
    if isinstance(method, StreamQ):
        usable = {"alpha", "lam", "kappa", "epsilon", "persist", "eval_epsilon", "dueling", "restart"}
        for setting in (k for k, v in given.items() if v is not None and k not in usable):
            if setting not in ("envs", "reward_unit") or given[setting] != 1:
                raise InputError(
                    f"stream-q learns from one step at a time, by its own rule. Leave out {setting}."
                )
    if isinstance(features, GRU) and isinstance(method, DQN):
        raise InputError("gru learns from sequences, and dqn replays single steps. Use --method pqn.")
    if isinstance(features, GRU) and (hp.residual or hp.trace):
        raise InputError(
            f"gru learns by backpropagation through time, which {'a trace' if hp.trace else name} "
            "does not allow. Use the forward view, such as td with --lam and no trace."
        )


def check_parts(hp: Hyperparameters, inputs: NetworkInputs) -> None:
    """Refuse parts that would do nothing, or something else than they promise."""
    refusals = {
        "shift moves images, and the observations have none. Leave it out.": hp.shift and not inputs.images,
        "With a trace, images are not shifted. Leave out shift.": hp.shift and hp.trace,
        "tau moves the target network, and target=0 has none. Leave out one.": hp.tau < 1 and not hp.target,
        "With replay=0 there is nothing to sample. Leave out sampler.": hp.sampler != Uniform()
        and not hp.replay,
        "Squared errors would give expectiles, not quantiles. Use loss=absolute or loss=huber.": (
            isinstance(hp.head, Quantile) and hp.loss == Squared()
        ),
    }
    for message in filter(refusals.get, refusals):
        raise InputError(message)


def inherited(plan: Plan, method: Method, function: TrainedNetwork) -> dict[str, Any]:
    """The settings that go with a stored network's weights. A method that has others is refused."""
    own: dict[str, Any] = {"dueling": function.network.dueling, "reward_unit": function.unit, "pilot": 0}
    own["centring"] = function.offset is not None
    own["head"], given = function.network.head, method.values()
    clashes = [name for name, value in own.items() if imported(given.get(name)) not in (None, value)]
    clashes += ["head"] * ("head" not in given and not function.network.mean_only)
    if clashes or (plan.form or "action-out") != (function.function[1] or "action-out"):
        raise InputError(
            f"The stored network has its own {[*clashes, 'form'][0]}. Leave that out, or --init."
        )
    return own


def check_streaming(network: QNetwork) -> None:
    if not network.layout:
        raise InputError(
            "stream-q takes a small mlp over a vector, with one output an action. Use dqn or pqn."
        )


def check_for_log(method: Method, features: Features, draw: str | None) -> None:
    """Refuse what a network cannot do with a log."""
    if draw:
        raise InputError("replay needs linear features. With a network, use td, mc or residual-gradient.")
    check(method, features)
    if features.name == "cnn":
        raise InputError("A log's rows are no images, so cnn cannot read them. Use --features mlp or gru.")
    for name in ("envs", "every", "clip_reward", "reward_unit", "shift", "pilot", "restart", "centring"):
        if method.values()[name] is not None:
            raise InputError(f"{name} is a setting of train, and fit has no use for it. Leave it out.")


def check_action_in(hp: Hyperparameters, network: Network, actions: int) -> None:
    if not hp.control:
        raise InputError("--form is a form of action values, and this method learns state values.")
    if not isinstance(network, MLP) or not network.hidden:
        raise InputError("action-in needs mlp, cnn or gru with a hidden layer, where the action comes in.")
    if hp.dueling:
        raise InputError("A dueling head has one output an action. Leave out dueling, or --form action-in.")
    if actions > _MOST_PAIRED:
        raise InputError(
            f"action-in compares at most {_MOST_PAIRED:,} actions, not {actions:,}. Use fewer candidates."
        )
