"""The settings of `exact`."""

from typing import ClassVar, TypeVar

from valuefn.methods.base import Method, Trainers

S = TypeVar("S")


class Exact(Method):
    """Dynamic programming over every state that a compiled simulator can reach."""

    name: ClassVar[str] = "exact"
    control: ClassVar[bool] = True
    plans: ClassVar[bool] = True
    starts_warm: ClassVar[bool] = False

    def trainer(self, trainers: Trainers[S], network: bool) -> S:
        return trainers.exact()
