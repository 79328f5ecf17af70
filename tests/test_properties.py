"""What must hold for every task size and seed."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from relcomp.circuit.linear_fits import fit_additive
from relcomp.model.task import Task, sample, stream
from relcomp.sae.latent_scores import best_f1
from relcomp.sae_engine.kernels import ENTRY, top_k_entries

seeds = st.integers(0, 2**32 - 1)


@st.composite
def tasks(draw):
    entities, relations = draw(st.integers(3, 30)), draw(st.integers(2, 6))
    most = draw(st.integers(2, min(12, entities * relations)))
    rate = draw(st.sampled_from([0, 0.75, 1]))
    return Task(
        entities=entities,
        relations=relations,
        min_facts=draw(st.integers(2, most)),
        max_facts=most,
        distractor_rate=rate,
    )


@given(tasks(), seeds)
def test_addresses_are_unique_and_the_answer_is_the_queried_facts(task, seed):
    prompts = sample(task, 30, stream("test", seed))
    for tokens, answer in zip(prompts.tokens.tolist(), prompts.answer, strict=True):
        end = tokens.index(task.sep + 1)
        facts = np.reshape(tokens[: end - 2], (-1, 4))
        known = {(e1, r): e2 for e1, r, e2, _ in facts}
        assert task.min_facts <= len(known) == len(facts) <= task.max_facts
        assert known[tokens[end - 1], tokens[end - 2]] == answer
        assert (facts[:, 0] != facts[:, 2]).all() and (facts[:, 3] == task.sep).all()
        assert (facts[:, [0, 2]] < task.entities).all() and (facts[:, 1] >= task.entities).all()
        assert set(tokens[end + 1 :]) <= {task.sep + 2}


@given(tasks(), seeds)
def test_the_distractor_shares_the_entity_and_nothing_else(task, seed):
    prompts = sample(task, 50, stream("test", seed))
    planted = prompts.distractor >= 0
    assert task.distractor_rate == 0.75 or planted.mean() == task.distractor_rate
    prompts = prompts[planted]
    at = np.arange(len(prompts)), prompts.distractor
    assert (prompts.distractor < prompts.n_facts).all()
    assert (prompts.entity[at] == prompts.at_target(prompts.entity)).all()
    assert (prompts.relation[at] != prompts.at_target(prompts.relation)).all()
    assert (prompts.payload[at] != prompts.answer).all()


def test_the_targets_place_its_address_and_the_length_are_uniform():
    prompts = sample(Task(), 50_000, stream("test"))
    places = [prompts.target[prompts.n_facts == n] for n in range(4, 9)]
    for values in [*places, prompts.at_target(prompts.address), prompts.n_facts - 4, prompts.answer]:
        assert stats.chisquare(np.bincount(values)).pvalue > 1e-3
    assert [p.max() + 1 for p in places] == [4, 5, 6, 7, 8]


@given(st.integers(2, 7), st.integers(2, 7), seeds)
def test_the_additive_fit_is_least_squares_on_any_grid_with_holes(rows, columns, seed):
    rng = np.random.default_rng(seed)
    cells = rng.permutation(rows * columns)[: rng.integers(1, rows * columns + 1)]
    (row, column), means = np.divmod(cells, columns), rng.normal(size=(len(cells), 3))
    design = np.hstack([np.eye(rows)[row], np.eye(columns)[column]])
    expected = design @ np.linalg.lstsq(design, means)[0]
    np.testing.assert_allclose(
        fit_additive(means, row, column, (rows, columns)).predict(row, column), expected, atol=1e-8
    )


@given(seeds)
def test_best_f1_ignores_row_order_and_magnitudes(seed):
    rng = np.random.default_rng(seed)
    codes, labels, order = rng.integers(-1, 2, size=(40, 6)), rng.integers(5, size=40), rng.permutation(40)
    scaled = sparse.csr_array(codes[order] * rng.uniform(0.1, 9, codes.shape))
    assert best_f1(sparse.csr_array(codes), labels).equals(best_f1(scaled, labels[order]))


@given(st.lists(st.integers(0, 5), min_size=1, max_size=30), st.integers(1, 30))
def test_the_top_k_is_stable(values, n):
    entries = np.array([(0, latent, 1 + value, 0) for latent, value in enumerate(values)], ENTRY)
    expected = sorted(np.argsort(np.negative(values), kind="stable")[:n])
    assert top_k_entries(entries, n, np.zeros(1, int))["latent"].tolist() == expected
