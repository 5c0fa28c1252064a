"""A way to learn values, as users name and set it."""

from typing import ClassVar

from valuefn.core.settings import Choice


class Method(Choice):
    """A way to learn values. A field left as None is chosen to suit the problem."""

    family: ClassVar[str] = "method"
    control: ClassVar[bool] = False
    """Whether it improves a policy, as opposed to evaluating a given one."""
    neural: ClassVar[bool] = False
    """Whether it always uses a network."""
