"""How often the audit's verdicts are wrong, on planted problems drawn at random. `pytest -s` prints the counts."""

import pandas as pd

from relcomp.auditing.calibration import calibrate


def test_few_verdicts_are_wrong_and_ample_data_get_one():
    outcomes = calibrate(range(20_000, 20_360))
    ample = outcomes[outcomes.ample]
    print(pd.crosstab([outcomes.ample, outcomes.question], outcomes.outcome))
    print(outcomes[outcomes.outcome == "wrong"].to_string())
    assert (outcomes.outcome == "wrong").groupby(outcomes.question).mean().max() < 0.02
    assert ample.seed.nunique() > 50
    assert (ample.outcome == "can't tell").groupby(ample.question).mean().max() < 0.05
    assert {16, 4_096} <= set(outcomes.width) and {2, 100} <= set(outcomes.levels.explode())
