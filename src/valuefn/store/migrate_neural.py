"""Format 1 of the neural models and checkpoints that `train` stored, turned into format 2."""

from valuefn.core.bundle import Bundle


def migrate_neural(old: Bundle) -> Bundle:
    """From a model of the kind `neural`, or from a whole checkpoint, whose data has a `trainer`."""
    return old
