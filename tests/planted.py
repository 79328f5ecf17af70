"""Untidy products with known factors, and decoys: rows that have no two factors, but might pass for it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from relcomp.model.activations import Reals, Vectors
from relcomp.model.task import Ints, stream


def log_uniform(rng: Generator, low: float, high: float, n: int) -> Vectors:
    return np.exp(rng.uniform(np.log(low), np.log(high), n)).astype(np.float32)


def level_vectors(rng: Generator, levels: int, d: int) -> Reals:
    """Vectors of unequal lengths, near 1, that favour some directions."""
    spread = np.arange(1, d + 1) ** -rng.uniform(0, 0.5)
    rotation = np.linalg.qr(rng.normal(size=(d, d)))[0]
    vectors = (rng.normal(size=(levels, d)) * spread) @ rotation
    lengths = log_uniform(rng, 2 / 3, 3 / 2, levels)
    return vectors * (lengths / np.linalg.norm(vectors, axis=1))[:, None]


def zipf_levels(rng: Generator, levels: int, rows: int) -> Ints:
    """A level for each row, with frequencies that fall as a random power of the rank."""
    weights = np.arange(1, levels + 1) ** -rng.uniform(0, 1)
    return rng.choice(levels, rows, p=weights / weights.sum())


def allowed_pairs(rng: Generator, first: int, second: int, missing: float) -> np.ndarray:
    """Which pairs of levels may occur. Each level keeps two partners, or it couldn't be told from its only one."""
    allowed = np.ones((first, second), bool)
    for cell in rng.permutation(allowed.size)[: round(missing * allowed.size)]:
        i, j = divmod(cell, second)
        allowed[i, j] = min(allowed[i].sum(), allowed[:, j].sum()) <= 2
    return allowed


@dataclass(frozen=True)
class Product:
    x: Vectors
    labels: Ints  # (row, factor)
    vectors: list[Vectors]  # of each factor's levels
    noise: float
    missing: float


def rows_for(levels: int) -> int:
    return max(3_000, 60 * levels)


def product(seed: int) -> Product:
    rng = stream("product", seed)
    d = int(rng.choice([32, 64, 128]))
    sizes = log_uniform(rng, 3, 201, int(rng.integers(2, 5))).astype(int)
    lengths = log_uniform(rng, 1 / 3, 1, len(sizes))
    vectors = [
        (length * level_vectors(rng, n, d)).astype(np.float32)
        for n, length in zip(sizes, lengths, strict=True)
    ]

    rows = rows_for(sizes.max())
    labels = np.column_stack([zipf_levels(rng, n, 5 * rows) for n in sizes])
    allowed = allowed_pairs(rng, sizes[0], sizes[1], rng.uniform(0, 0.3))
    labels = labels[allowed[labels[:, 0], labels[:, 1]]][:rows]

    noise = rng.uniform(0.05, 0.7)
    x = rng.normal(size=d) + sum(own[level] for own, level in zip(vectors, labels.T, strict=True))
    x += rng.normal(size=x.shape) * noise * lengths.min() / d**0.5
    return Product(x.astype(np.float32), labels, vectors, noise, 1 - allowed.mean())


def some_levels(rng: Generator, most: int = 200) -> int:
    return int(log_uniform(rng, 3, most + 1, 1)[0])


def clusters(rng: Generator, d: int) -> Reals:
    n = some_levels(rng)
    level = zipf_levels(rng, n, rows_for(n))
    widths = rng.uniform(0.05, 0.6, (n, 1)) / d**0.5
    return level_vectors(rng, n, d)[level] + widths[level] * rng.normal(size=(len(level), d))


def flat_clusters(rng: Generator, d: int) -> Reals:
    n, rank = some_levels(rng, 60), int(rng.integers(2, 6))
    return (rng.normal(size=(n, rank)) @ level_vectors(rng, rank, d))[zipf_levels(rng, n, rows_for(n))]


def hierarchy(rng: Generator, d: int) -> Reals:
    branches = rng.integers(2, 7, rng.integers(2, 4))
    rows = rows_for(branches.prod())
    x, node = np.zeros((rows, d)), np.zeros(rows, int)
    for depth, n in enumerate(branches):
        node = node * n + zipf_levels(rng, n, rows)
        x += 0.6**depth * level_vectors(rng, branches[: depth + 1].prod(), d)[node]
    return x.astype(np.float32)


def free_cells(rng: Generator, d: int) -> Reals:
    first, second = some_levels(rng, 20), some_levels(rng, 10)
    rows = rows_for(first * second)
    return level_vectors(rng, first * second, d)[
        zipf_levels(rng, first, rows) * second + zipf_levels(rng, second, rows)
    ]


def one_factor(rng: Generator, d: int) -> Reals:
    n, rank = some_levels(rng), int(rng.integers(1, 4))
    drift = rng.uniform(-1, 1, (rows_for(n), rank)) @ level_vectors(rng, rank, d)
    return level_vectors(rng, n, d)[zipf_levels(rng, n, len(drift))] + drift


def rays(rng: Generator, d: int) -> Reals:
    n = some_levels(rng)
    x = level_vectors(rng, n, d)[zipf_levels(rng, n, rows_for(n))]
    return x * log_uniform(rng, 0.5, 2, len(x))[:, None]


SMOOTH_ROWS = 4_000


def gaussian_noise(rng: Generator, d: int) -> Reals:
    return rng.normal(size=(SMOOTH_ROWS, d)) @ level_vectors(rng, d, d)


def heavy_tails(rng: Generator, d: int) -> Reals:
    return rng.standard_t(3, (SMOOTH_ROWS, d)) @ level_vectors(rng, d, d)


def low_rank(rng: Generator, d: int) -> Reals:
    rank = int(rng.integers(2, 7))
    return rng.gamma(log_uniform(rng, 0.5, 20, rank), size=(SMOOTH_ROWS, rank)) @ level_vectors(rng, rank, d)


def torus(rng: Generator, d: int) -> Reals:
    angles = rng.uniform(0, 2 * np.pi, (SMOOTH_ROWS, 2))
    return np.hstack([np.cos(angles), np.sin(angles)]) @ level_vectors(rng, 4, d)


DECOY_KINDS: dict[str, Callable[[Generator, int], Reals]] = {
    "clusters": clusters,
    "flat clusters": flat_clusters,
    "hierarchy": hierarchy,
    "free cells": free_cells,
    "one factor": one_factor,
    "rays": rays,
    "Gaussian": gaussian_noise,
    "heavy tails": heavy_tails,
    "low rank": low_rank,
    "torus": torus,
}


def decoy(seed: int) -> tuple[str, Vectors]:
    """A kind of decoy, and its rows."""
    rng = stream("decoy", seed)
    kind = list(DECOY_KINDS)[seed % len(DECOY_KINDS)]
    x = DECOY_KINDS[kind](rng, int(rng.choice([32, 64, 128])))
    noise = rng.uniform(0.02, 0.3) * x.var(0).mean() ** 0.5
    return kind, (x + noise * rng.normal(size=x.shape)).astype(np.float32)
