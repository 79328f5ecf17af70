"""`find_addresses` on rows that only look like a product, and on a product among broken rows."""

import numpy as np
import planted
import pytest
from sklearn.metrics import adjusted_rand_score

import relcomp

ROWS, DIMENSIONS = 600, 24


def noisy(x, rng):
    return x + 0.05 * rng.normal(size=x.shape)


@pytest.mark.parametrize(
    ("features", "k", "spread", "seed"),
    [
        (40, 2, 0, 0),
        (10, 2, 0.2, 0),
        (6, 3, 0, 0),
        (6, 2, 0.2, 0),
    ],
)
def test_any_k_of_n_features_are_no_product(features, k, spread, seed, monkeypatch):
    monkeypatch.setattr("relcomp.factorize.search.MOST_SEARCHES", 1)  # the others only take time
    rng = np.random.default_rng(seed)
    rows = max(ROWS, 30 * features)
    on = rng.random((rows, features)).argsort(1) < k
    strengths = rng.uniform(1 - spread, 1 + spread, on.shape)
    found = relcomp.find_addresses(noisy((on * strengths) @ rng.normal(size=(features, DIMENSIONS)), rng))
    assert len(found.parts) > 1 and not found.factored


def product(sizes):
    rng = np.random.default_rng(0)
    return noisy(sum(rng.normal(size=(n, DIMENSIONS))[rng.integers(n, size=ROWS)] for n in sizes), rng)


def answer(x):
    found = relcomp.find_addresses(x)
    return found.factored, sorted(map(len, found.parts)), found.unexplained < 0.01


@pytest.mark.parametrize("sizes", [[2, 2], [2, 2, 2, 2], [3, 4, 5]])
def test_one_feature_from_each_set_is_a_product(sizes):
    assert answer(product(sizes)) == (True, sizes, True)


@pytest.mark.parametrize(
    ("rows", "scale", "offset"), [(1, 12, 10), (5, 4, 0), (30, 12, 0), (3, -1e30, 0), (30, 0, 0), (30, 0, 10)]
)
def test_a_few_broken_rows_change_nothing(rows, scale, offset):
    x = product([5, 8]) + offset
    x[:rows] *= scale
    assert answer(x) == (True, [5, 8], True)


@pytest.mark.parametrize("seed", [3, 2085])
def test_every_factor_of_an_untidy_product_is_found(seed):
    problem = planted.product(seed)
    found = relcomp.find_addresses(problem.x)
    groups = found.encode(problem.x).T
    assert found.factored
    for factor in problem.labels.T:
        assert max(adjusted_rand_score(factor, group) for group in groups) > 0.95


@pytest.mark.parametrize("seed", [*range(2080, 2085), *range(2095, 2100)])  # one of each kind
def test_a_decoy_is_no_product(seed):
    kind, x = planted.decoy(seed)
    assert not relcomp.find_addresses(x).factored, kind
