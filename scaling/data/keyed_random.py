"""Random numbers and permutations that are pure functions of a key and an index.

They need no state and no table, so any step of any run can be computed alone, at any size of data. They use no
library's generator, whose stream could change between versions and silently change what a run id stands for.
"""

import hashlib
import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

# Part of what a run id stands for: another number would give other permutations.
_FEISTEL_ROUNDS = 8
# Smaller permutations are computed once and looked up. A table of this size takes 1 MB.
_LARGEST_TABLE = 2**17


@lru_cache(maxsize=4096, typed=True)
def key(*parts: object) -> int:
    """Hash names and numbers to a 63-bit key."""
    return int.from_bytes(hashlib.sha256("/".join(map(str, parts)).encode()).digest()[:8], "little") >> 1


def scramble(words: np.ndarray) -> np.ndarray:
    """Map uint64 words to unrelated ones, one to one, with the constants of SplitMix64."""
    words = words * np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def _feistel(indices: np.ndarray, size: int, seed: int) -> np.ndarray:
    # A Feistel network permutes a square that just holds the range. What lands outside is sent through again.
    side = np.uint64(math.isqrt(size - 1) + 1)
    round_keys = scramble(np.arange(_FEISTEL_ROUNDS, dtype=np.uint64) + np.uint64(seed))
    result = np.asarray(indices).astype(np.uint64)
    outside = np.arange(len(result))
    while len(outside):
        left, right = np.divmod(result[outside], side)
        for round_key in round_keys:
            left, right = right, (left + (scramble(right ^ round_key) >> np.uint64(1))) % side
        result[outside] = left * side + right
        outside = outside[result[outside] >= size]
    return result.astype(np.int64)


@lru_cache(maxsize=16)
def _table(size: int, seed: int) -> np.ndarray:
    return _feistel(np.arange(size), size, seed)


def permute(indices: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Return where a seeded permutation of range(size) sends each index."""
    return _table(size, seed)[indices] if size <= _LARGEST_TABLE else _feistel(indices, size, seed)


@dataclass(frozen=True)
class Draws:
    """Random numbers for a batch of samples. A sample's numbers depend only on the seed and its position."""

    seed: int
    positions: np.ndarray

    def __len__(self) -> int:
        return len(self.positions)

    def uniform(self, purpose: str, count: int = 1) -> np.ndarray:
        """Return [count, samples] numbers in [0, 1), unrelated to those drawn for any other purpose."""
        samples = scramble(self.positions.astype(np.uint64) ^ np.uint64(key(self.seed, purpose)))
        words = scramble(samples + np.arange(count, dtype=np.uint64)[:, None])
        # The top 53 bits are all that a float64 holds exactly.
        return (words >> np.uint64(11)) * 2.0**-53
