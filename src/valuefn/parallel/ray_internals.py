"""Every use of Ray's internals. See `tests/test_internals.py`.

Ray has no public way to keep a cluster off the network, where anyone could run code on it.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

LOOPBACK = {"_node_ip_address": "127.0.0.1"}
"""Options for `ray.init`, which count only inside `loopback_only`."""
_SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


@contextmanager
def loopback_only() -> Iterator[None]:
    """Keep Ray to loopback meanwhile. It reads its switch on import, so that is set here and for children."""
    from ray._private import ray_constants

    enabled, variable = ray_constants.ENABLE_RAY_CLUSTER, os.environ.get(_SWITCH)
    ray_constants.ENABLE_RAY_CLUSTER, os.environ[_SWITCH] = False, "0"
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = enabled
        del os.environ[_SWITCH]
        os.environ.update({} if variable is None else {_SWITCH: variable})
