from dataclasses import replace

import pytest

from fmrl_jax import InputError, jobs
from fmrl_jax.commands.sweeps.points import read_points

SAC = jobs.SacConfig("pendulum")
LISTED = """
[grid]
noise = [0, 0.1]
learning_rate = [0.1, 0.2]

[algorithms.sac]
steps = 50

[algorithms.pets]

[algorithms.mbpo]
learning_rate = 0.3
random = {trials = 9, members = [2]}
"""


@pytest.fixture
def swept(tmp_path):
    def swept(text, config=SAC):
        (path := tmp_path / "sweep.toml").write_text(text)
        return replace(config, sweep=(str(path),))

    return swept


def test_each_algorithm_gets_the_shared_settings_that_it_has_and_its_own(swept):
    noises = [{"noise": 0}, {"noise": 0.1}]
    assert read_points(swept(LISTED)) == [
        *(
            x | {"algorithm": "sac", "learning_rate": y, "steps": 50}
            for x in noises
            for y in (0.1, 0.2)
        ),
        *(x | {"algorithm": "pets"} for x in noises),
        *(x | {"algorithm": "mbpo", "learning_rate": 0.3, "members": 2} for x in noises),
    ]
    joined = read_points(replace(SAC, sweep=("algorithm:horizon=sac:1,mpc:5",)))
    assert joined == [{"algorithm": "sac"}, {"algorithm": "mpc", "horizon": 5}]
    listed = swept('[grid]\nalgorithm = ["dqn", "sac"]\n[algorithms.dqn]\nepsilon = 0.5')
    assert read_points(listed) == [{"algorithm": "dqn", "epsilon": 0.5}, {"algorithm": "sac"}]


@pytest.mark.parametrize(
    ("text", "config", "phrase"),
    [
        ("[algorithms.sack]", SAC, "Did you mean 'sac'"),
        ("[algorithms]\nsac = 1", SAC, r"as in \[algorithms.sac\]"),
        ("[algorithms.sac]\nepsilon = 0.1", SAC, r"in \[algorithms.sac\], .*cannot vary 'epsilon'"),
        ("[grid]\nepsilon = 0.1", SAC, "cannot vary epsilon, which does not apply to sac"),
        ("[grid]\nalgorithm = 'sac'\n[algorithms.dqn]", SAC, "a table for dqn"),
        ("[algorithms.mpc]", replace(SAC, hidden=(4,)), "`hidden` does not apply to mpc"),
        ("[algorithms.sac]", jobs.FitConfig(), r"\[grid\] or \[random\]\."),
        ("[grid]\nalgorithm = 'sac'", jobs.ImitateConfig("pendulum"), "cannot vary 'algorithm'"),
    ],
)
def test_a_bad_list_of_algorithms_is_refused(swept, text, config, phrase):
    with pytest.raises(InputError, match=phrase):
        read_points(swept(text, config))


@pytest.mark.slow
@pytest.mark.long
def test_algorithms_on_several_tasks_make_one_result_and_one_report(swept, tmp_path):
    text = "[grid]\nnoise = [0, 0.1]\n[algorithms.sac]\nlearning_rate = [0.01, 0.001]\n"
    sizes = {"steps": 60, "hidden": (4,), "batch_size": 8, "test_episodes": 1}
    config = swept(text, replace(SAC, out=tmp_path / "run", **sizes))
    first = jobs.train(config)
    result = jobs.train(swept(text + "[algorithms.mpc]\nhorizon = 3\ncandidates = 4", config))
    assert result["runs"][:4] == first["runs"]
    assert [run["name"] for run in result["runs"]] == ["sac"] * 4 + ["mpc"] * 2
    assert [row["name"] for row in result["summary"]][
        -1
    ] == "mpc (noise 0.1, horizon 3, candidates 4)"
    assert sum(row["best"] for row in result["summary"]) == 4
    assert list(result["baselines"]) == ["random (noise 0)", "random (noise 0.1)"]
    assert result["verdict"].count("for mpc") == result["verdict"].count("for sac") == 2
    own = {"steps": 60, "test_episodes": 1, "horizon": 3, "candidates": 4}
    alone = jobs.train(jobs.MpcConfig("pendulum", out=tmp_path / "alone", **own))
    assert alone["runs"][0]["metrics"] == result["runs"][4]["metrics"]

    across = jobs.report(jobs.ReportConfig((config.out,), out=tmp_path / "a.html"))["across_tasks"]
    assert list(across["tasks"]) == ["pendulum (noise 0)", "pendulum (noise 0.1)"]
    names = {"mpc", "sac (learning_rate 0.01)", "sac (learning_rate 0.001)"}
    assert {row["name"] for row in across["methods"]} == names
