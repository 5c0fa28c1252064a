"""Learn value functions from a simulator or a log.

The public names are listed in `__init__.pyi`. Each is imported when first used.
"""

import sys

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.2.0"

if "gymnasium" in sys.modules:  # so that `gymnasium.make("valuefn:valuefn/Split-v0")` finds the problem
    import valuefn.envs.textbook  # noqa: F401
