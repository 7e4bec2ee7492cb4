"""Random streams that depend on what they are for, never on the order of work."""

import hashlib

import numpy as np
from numpy.typing import NDArray


def generator(seed: int, *purpose: str) -> np.random.Generator:
    digest = hashlib.sha256(repr((seed, purpose)).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))


def coin_tosses(patients: int, rounds: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """A row of random signs for each round."""
    return rng.choice([-1.0, 1.0], (rounds, patients))
