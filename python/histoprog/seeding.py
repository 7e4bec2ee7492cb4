"""Random streams that depend on what they are for, never on the order of work."""

import hashlib

import numpy as np


def generator(seed: int, *purpose: str) -> np.random.Generator:
    digest = hashlib.sha256(repr((seed, purpose)).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))
