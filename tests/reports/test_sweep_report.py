import csv

import numpy as np
import pytest
from scipy import stats

from fmrl_jax.commands.common.results import score_table
from fmrl_jax.metrics.intervals import interquartile_interval, interquartile_mean
from fmrl_jax.reports.summaries import summarise
from fmrl_jax.reports.sweep_report import effect, runs_csv, sweep_figures


def result_of(scores_by_rate):
    runs = [
        {
            "name": "=cmd()",
            "seed": seed,
            "status": "diverged" if score is None else "finished",
            "hparams": {"rate": rate, "weights": [1, 2]},
            "metrics": {} if score is None else {"return": score},
            "validation_return": score and score - 1,
            "curve": {"name": "return", "steps": [], "values": []},
        }
        for rate, scores in scores_by_rate.items()
        for seed, score in enumerate(scores)
    ]
    config = {"sweep": ["rate=..."], "steps": 5}
    return {"command": "train", "metric": "return", "config": config, "runs": runs, "baselines": {}}


def test_the_table_has_a_row_for_each_run_and_keeps_text_as_text():
    assert list(csv.reader(runs_csv(result_of({0.1: [None], 0.2: [-3.5]})).splitlines())) == [
        ["run", "name", "seed", "status", "rate", "return", "validation_return"],
        ["0", "'=cmd()", "0", "diverged", "0.1", "", ""],
        ["1", "'=cmd()", "0", "finished", "0.2", "-3.5", "-4.5"],
    ]


def test_an_effect_leaves_out_what_diverged():
    levels, _, means = effect([3, 1, 3, 1, 2], np.array([2, 5, 4, np.nan, np.nan]))
    np.testing.assert_equal([levels, means], [[1, 2, 3], [5, np.nan, 3]])
    assert len(sweep_figures(result_of({0.1: [1.0], 0.2: [None]}))) == 1
    assert not sweep_figures(result_of({0.1: [None], 0.2: [None]}))


@pytest.mark.parametrize("count", [4, 7, 30])
def test_the_interquartile_mean_and_its_interval_are_scipy_s(count):
    values = np.random.default_rng(count).normal(size=count)
    assert interquartile_mean(values) == pytest.approx(stats.trim_mean(values, 0.25))
    theirs = stats.bootstrap(
        (values,), lambda x, axis: stats.trim_mean(x, 0.25, axis), method="percentile", rng=1
    )
    np.testing.assert_allclose(interquartile_interval(values), theirs.confidence_interval, atol=0.1)


def test_a_setting_with_four_seeds_shows_its_interquartile_mean():
    result = result_of({0.1: [2.0, 4.0, -900.0, 9.0], 0.2: [1.0, 2.0, 3.0, None]})
    result["summary"] = summarise(result)
    assert [row["iqm"] for row in result["summary"]] == [3, None]
    header, first, second = score_table(result)
    assert (header[-1], float(first[-1].split()[0]), second[-1][:3]) == ("IQM (95%)", 3, "n/a")
