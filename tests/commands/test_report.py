"""``fmrl report`` across tasks, on folders that hold only what it reads."""

import json

import numpy as np
import pytest
from scipy import stats

from fmrl_jax import InputError, jobs
from fmrl_jax.commands.report import run as report_run
from fmrl_jax.terminal import print_result

RETURNS = {
    ("sac", "pendulum"): [-200, -300, -250],
    ("mbpo", "pendulum"): [-150, -100, -200],
    ("sac", "hopper"): [3000, 500, 1000],
    ("mbpo", "hopper"): [2000, 2500, 2800],
}
RANDOM = {"pendulum": -1100, "hopper": 0, "swimmer": 0}


@pytest.fixture
def write(tmp_path):
    def write(algorithm, task, returns, seed=0, **settings):
        (folder := tmp_path / f"{algorithm}-{len(list(tmp_path.iterdir()))}").mkdir()
        config = {"algorithm": algorithm, "task": task, "steps": 100, "seed": seed, "sweep": []}
        config |= {"noise": 0.0, "hidden": []} | settings
        runs = [
            {"name": algorithm, "seed": seed + index, "hparams": {"learning_rate": 0.001}}
            | {"status": "finished", "metrics": {} if value is None else {"return": value}}
            | {"curve": {"name": "return", "steps": [50, 100], "values": [0, value]}}
            for index, value in enumerate(returns)
        ]
        record = {"format_version": 2, "command": "train", "config": config}
        result = record | {"metric": "return", "runs": runs, "data": {"source": task}}
        result["baselines"] = {"random": {"return": RANDOM[task]}}
        (folder / "config.json").write_text(json.dumps(record))
        (folder / "result.json").write_text(json.dumps(result))
        return folder

    return write


@pytest.fixture
def report(tmp_path, monkeypatch):
    def report(folders, *references, drawn=False):
        if not drawn:
            monkeypatch.setattr(report_run, "report_figures", lambda result: [])
        out = tmp_path / "page.html"
        return jobs.report(jobs.ReportConfig(tuple(folders), references=references, out=out))

    return report


@pytest.fixture
def both(write):
    return [write(*key, returns, steps=len(key[1])) for key, returns in RETURNS.items()]


def scores(result):
    return {row["name"]: row["scores"] for row in result["across_tasks"]["methods"]}


def test_methods_are_ranked_by_normalised_scores_and_not_by_the_greatest_return(
    both, report, tmp_path
):
    result = report(both, drawn=True)
    across = result["across_tasks"]
    assert [row["name"] for row in across["methods"]] == ["mbpo", "sac"]
    for row in across["methods"]:
        pendulum, hopper = (np.array(RETURNS[row["name"], x]) for x in ("pendulum", "hopper"))
        pooled = np.append((pendulum + 1100) / 1000, hopper / 3000)
        assert row["iqm"] == pytest.approx(stats.trim_mean(pooled, 0.25))
        assert row["interval"][0] < row["iqm"] < row["interval"][1]
        assert row["profile"] == pytest.approx([np.mean(pooled > x) for x in across["thresholds"]])
    (pair,) = across["improvements"]
    assert (pair["method"], pair["probability"]) == ("mbpo", pytest.approx((8.5 + 6) / 18))
    assert result["verdict"].startswith("Over 2 tasks, mbpo has the highest IQM")
    assert result["warnings"] == []
    page = (tmp_path / "page.html").read_text()
    for words in ("Performance profiles", "Probability of improvement", "curves: hopper", "-1100"):
        assert words in page


def test_references_set_the_scale_of_the_tasks_that_they_name(both, report):
    result = report(both, "hopper=500,1500")
    assert scores(result)["sac"] == {"pendulum": [0.9, 0.8, 0.85], "hopper": [2.5, 0, 0.5]}
    assert [task["given"] for task in result["across_tasks"]["tasks"].values()] == [False, True]
    for term, phrase in [
        ("hopper=1", "two different"),
        ("hopper=1,1", "two different"),
        ("hopper=0,inf", "two different"),
        ("hoper=0,1", "Choose from pendulum; hopper"),
    ]:
        with pytest.raises(InputError, match=f"--references.*{phrase}"):
            report(both, term)
    with pytest.raises(InputError, match="All runs are on pendulum"):
        report(both[:2], "pendulum=0,1")


def test_settings_make_methods_noise_makes_tasks_and_seeds_are_pooled_once(write, report):
    folders = [
        write("sac", "hopper", [value], seed, hidden=hidden, noise=noise)
        for noise in (0.0, 0.1)
        for hidden, seed, value in (([], 0, 10), ([], 1, 20), ([8], 0, 40), ([8], 0, 40))
    ]
    result = report(folders, "hopper=0,10", "hopper (noise 0.1)=0,20")
    assert scores(result) == {
        "sac (hidden 8)": {"hopper (noise 0)": [4], "hopper (noise 0.1)": [2]},
        "sac": {"hopper (noise 0)": [1, 2], "hopper (noise 0.1)": [0.5, 1]},
    }
    assert "2 runs with the task" in result["warnings"][0]
    assert result["across_tasks"]["methods"][0]["interval"] is None
    assert "One seed" in result["verdict"]


def test_a_diverged_run_counts_as_the_worst_and_what_is_not_shared_is_named(both, write, report):
    more = [write("sac", "hopper", [None], 3, steps=6), write("sac", "swimmer", [5])]
    result = report([*both, *more, write("pets", "hopper", [-300])])
    assert scores(result).keys() == {"sac", "mbpo"}
    assert scores(result)["sac"]["hopper"] == pytest.approx([1, 8 / 33, 13 / 33, 0])
    assert [line.split(": ")[-1] for line in result["warnings"]] == ["swimmer.", "pets."]


def test_raw_scores_of_different_tasks_are_never_ranked(both, report):
    result = report([both[0], both[3]])
    assert "across_tasks" not in result
    assert "highest" not in result["verdict"]
    assert "On pendulum: The return of" in result["verdict"]


def test_a_piped_table_has_each_row_whole_on_one_line(write, report, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    folder = write("sac", "hopper", [1000.5, 2000.5, 3000.5, 4000.5])
    print_result(report([folder]))
    (line,) = (x for x in capsys.readouterr().out.splitlines() if x.strip().startswith(str(folder)))
    half = stats.t.ppf(0.975, 3) * stats.sem([1000, 2000, 3000, 4000])
    cells = (
        f"4 100 2,500.5 {2500.5 - half:,.5g} to {2500.5 + half:,.5g} 2,500.5 (1,000.5 to 4,000.5)"
    )
    assert line.split() == [str(folder), *cells.split()]
