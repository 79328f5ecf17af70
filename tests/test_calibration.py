"""How often the audit's verdicts are wrong, on planted problems drawn at random. `pytest -s` prints the counts."""

from collections.abc import Iterable
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
from audit_problems import NO, THERE, UNSURE, YES, Problem, draw_labels, verdicts_on

KINDS = {  # the sizes of first, second and own, and the right verdicts on the pair and the sum
    "sum": ((1, 1, 0), THERE, YES),
    "lopsided sum": ((100, 1, 0), THERE, YES),
    "own directions": ((0, 0, 1), THERE, NO),
    "loud factor on own directions": ((100, 0, 1), THERE, NO),
    "one factor": ((1, 0, 0), NO, NO),
    "noise": ((0, 0, 0), NO, NO),
}
MOST_ROWS, MOST_VALUES = 8_000, 2_500_000


def draw_problem(seed: int) -> tuple[str, Problem]:
    rng = np.random.default_rng([seed, 2])
    kind, width = list(KINDS)[seed % len(KINDS)], int(rng.choice([16, 64, 256, 1_024, 4_096]))
    most = min(MOST_ROWS, MOST_VALUES // width)
    grids = [(a, b) for a in (2, 3, 5, 10, 30, 100) for b in (2, 3, 5, 10, 30, 100) if 3 * a * b <= most]
    levels = grids[rng.integers(len(grids))]
    first, second, own = np.multiply(KINDS[kind][0], rng.choice([4, 30, 1_000])).tolist()
    return kind, Problem(
        first,
        second,
        own,
        levels,
        rows=min(int(np.prod(levels) * rng.choice([5, 20, 80, 300])), most),
        width=width,
        labels=str(rng.choice(["balanced", "balanced", "skewed", "correlated"])),
        noise=str(rng.choice(["even", "loud", "uneven", "heavy", "shared"])),
        latents=["parts", "pairs"][rng.integers(2)],
        faint=float(rng.choice([0, 0.3])),
        seed=seed,
    )


def ample(p: Problem) -> bool:
    """Whether there are 20 rows a pair (their harmonic mean), and 20 √(pairs × dimensions) in all."""
    first, second = draw_labels(p, np.random.default_rng(p.seed))
    counts = np.bincount(first * p.levels[1] + second)
    each = 1 / np.mean(1 / counts)
    return bool(each >= 20 and each * len(counts) >= 20 * np.sqrt(len(counts) * p.width))


def calibrate(problems: Iterable[tuple[str, Problem]]) -> pd.DataFrame:
    """A row for each verdict on each problem, with its `outcome`: right, wrong or can't tell."""
    rows = []
    for kind, p in problems:
        truth = {"pair": KINDS[kind][1], "sum": KINDS[kind][2], "latent": YES if p.latents == "pairs" else NO}
        about = {"kind": kind, **asdict(p), "ample": ample(p)}
        for question, verdict in verdicts_on(p).items():
            outcome = verdict if verdict in UNSURE else "right" if verdict in truth[question] else "wrong"
            rows.append(about | {"question": question, "verdict": verdict, "outcome": outcome})
    return pd.DataFrame(rows)


def test_few_verdicts_are_wrong_and_ample_data_get_one():
    outcomes = calibrate(map(draw_problem, range(20_000, 20_360)))
    ample = outcomes[outcomes.ample]
    print(pd.crosstab([outcomes.ample, outcomes.question], outcomes.outcome))
    print(outcomes[outcomes.outcome == "wrong"].to_string())
    assert (outcomes.outcome == "wrong").groupby(outcomes.question).mean().max() < 0.02
    assert ample.seed.nunique() > 50
    assert (ample.outcome == "can't tell").groupby(ample.question).mean().max() < 0.05
    assert {16, 4_096} <= set(outcomes.width) and {2, 100} <= set(outcomes.levels.explode())


def draw_hidden(seed: int) -> tuple[str, Problem]:
    """A problem whose prompts are not named as the group, or whose dictionary is untrained."""
    kind, rng = list(KINDS)[seed % len(KINDS)], np.random.default_rng([seed, 3])
    first, second, own = np.multiply(KINDS[kind][0], rng.choice([30, 1_000])).tolist()
    levels, each = [(2, 3), (5, 3), (6, 5)][rng.integers(3)], int(rng.choice([2, 5, 20]))
    rows = min(int(np.prod(levels) * each * rng.choice([2, 6, 20])), 1_500)
    p = Problem(first, second, own, levels, rows, width=int(rng.choice([16, 64, 512])), seed=seed)
    p = replace(p, labels=str(rng.choice(["balanced", "skewed"])))
    if rng.random() < 0.25:
        return kind, replace(p, latents="untrained", prompts="unlisted")
    return kind, replace(p, noise="shared", prompt_rows=each, prompts=str(rng.choice(["listed", "unlisted"])))


def test_few_verdicts_are_wrong_with_unnamed_prompts_or_an_untrained_dictionary():
    outcomes = calibrate(map(draw_hidden, range(30_000, 30_120)))
    print(pd.crosstab([outcomes.latents, outcomes.prompts, outcomes.question], outcomes.outcome))
    print(outcomes[outcomes.outcome == "wrong"].to_string())
    assert (outcomes.outcome == "wrong").groupby(outcomes.question).mean().max() < 0.02
    assert (outcomes.outcome == "right").groupby(outcomes.question).mean().min() > 0.5
