"""One seed, split into named streams that share nothing with each other or with other seeds."""

import hashlib

import numpy as np


def derive(seed: int, *names: str | int) -> int:
    """The 63-bit seed of the stream with these names, such as `derive(seed, "episode", 7)`."""
    path = "/".join(map(str, (seed, *names)))
    return int.from_bytes(hashlib.blake2b(path.encode(), digest_size=8).digest()) >> 1


def generator(seed: int, *names: str | int) -> np.random.Generator:
    """A NumPy generator on the stream with these names."""
    return np.random.default_rng(derive(seed, *names))
