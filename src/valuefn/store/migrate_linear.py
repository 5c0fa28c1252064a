"""Format 1 of the linear models and checkpoints that `train` stored, turned into format 2."""

from valuefn.core.bundle import Bundle


def migrate_linear(old: Bundle) -> Bundle:
    """From a model of the kind `linear`, or from a whole checkpoint, whose data has a `trainer`."""
    return old
