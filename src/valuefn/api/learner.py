"""`Learner`: learn from one transition at a time, in a loop of your own."""

from typing import Any

from valuefn.errors import InputError
from valuefn.features.actions import Actions
from valuefn.methods.base import Method
from valuefn.methods.plan import Plan
from valuefn.online.learner import LinearLearner


class Learner(LinearLearner):
    __doc__ = LinearLearner.__doc__

    def __new__(
        cls,
        observation_space: Any = None,
        action_space: Any = None,
        method: Any = None,
        features: Any = None,
        **given: Any,
    ) -> Any:
        """`stream-q` has a network, and so a class of its own with the same methods."""
        if method is None or Method.parse(method).name != "stream-q":
            return super().__new__(cls)
        from valuefn.neural.streaming import NetworkLearner

        for name in given.keys() & {"memory", "form", "off_policy", "predictions"}:
            raise InputError(f"In a Learner, stream-q takes no {name}.")
        actions, sample = Actions(action_space, given.pop("candidates", None)), given.pop("sample", None)
        plan = Plan(features=features, gamma=given.pop("gamma", None), seed=given.pop("seed", 0))
        return NetworkLearner(
            observation_space, actions, plan.replace(method=Method.parse(method).replace(**given)), sample
        )
