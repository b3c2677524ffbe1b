import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmrl_jax import InputError
from fmrl_jax.commands.sweeps.parts import divide, groups, read_shard, shard_of
from fmrl_jax.commands.sweeps.points import as_terms, read_points
from fmrl_jax.jobs import FitConfig, ImitateConfig

SEARCH = """
[grid]
file = ["a.csv", "b.csv"]
[random]
trials = {}
Learning-Rate = {{low = 1e-4, high = 1e-2, log = true}}
members = {{low = 2, high = 4}}
hidden = [[8], [16, 16]]
"""


def from_file(tmp_path, text):
    (path := tmp_path / "sweep.toml").write_text(text, encoding="utf-8-sig")
    return read_points(FitConfig(sweep=(str(path),)))


def test_values_take_the_type_of_their_setting():
    terms = ("task=gym:CartPole-v1", "harmonic=True,off", "Method=IQ", "steps=1e3", "hidden=8X4")
    point = {"task": "gym:CartPole-v1", "method": "iq", "steps": 1000, "hidden": (8, 4)}
    points = read_points(ImitateConfig("pendulum", sweep=terms))
    assert points == [point | {"harmonic": True}, point | {"harmonic": False}]
    assert type(points[0]["steps"]) is int


@pytest.mark.parametrize(
    ("terms", "phrase"),
    [
        ("out=a,b", "cannot vary"),
        ("beta=", "Give numbers"),
        ("beta=nan", "from 1e-06"),
        ("members=2.5", "whole numbers"),
        ("hidden=8x0", "from 1 to"),
        ("loss=huber", "mse or nll"),
        ("beta=1 Beta=2", "twice"),
        ("hidden=64,64", "64x64"),
        ("beta:members=1:2,3", "each name a value"),
        ("absent.toml", "cannot be read"),
    ],
)
def test_a_bad_term_is_refused(terms, phrase):
    with pytest.raises(InputError, match=phrase):
        read_points(FitConfig(sweep=tuple(terms.split())))


def test_a_random_search_is_crossed_with_the_grid_and_fills_its_ranges(tmp_path):
    points = from_file(tmp_path, SEARCH.format(400))
    half = len(points) // 2
    assert [point["sources"] for point in points] == [("a.csv",)] * half + [("b.csv",)] * half
    assert 390 < half <= 400
    exponents = np.log10([point["learning_rate"] for point in points])
    assert np.quantile(exponents, [0, 0.5, 1]) == pytest.approx([-4, -3, -2], abs=0.12)
    assert {point["members"] for point in points} == {2, 3, 4}
    assert {point["hidden"] for point in points} == {(8,), (16, 16)}
    assert from_file(tmp_path, SEARCH.format(5))[:5] == points[:5]
    assert len(from_file(tmp_path, "[random]\ntrials = 30\nmembers = [2, 3]")) == 2


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("", r"\[grid\]"),
        ("beta = [1]", r"\[grid\]"),
        ("[grid\n", "not TOML"),
        ("[grid]\nbeta = []", "no values"),
        ("[grid]\nbeta = {low = 1, high = 2}", "Give numbers"),
        ("[random]\nbeta = [1]", "trials = 32"),
        ("[random]\ntrials = 1000000000000\nbeta = [1]", "limit"),
        ("[random]\ntrials = 2\nnoise = {low = 0, high = 1, log = true}", "no range"),
        ("[random]\ntrials = 2\nbeta = {low = 2, high = 1}", "no range"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, phrase):
    with pytest.raises(InputError, match=rf"sweep\.toml.*{phrase}"):
        from_file(tmp_path, text)


@given(*[st.integers(1, 6)] * 5)
def test_the_parts_of_all_shards_hold_each_run_once(sizes, rates, seeds, shards, processes):
    points = [{"beta": 1 / (1 + a), "members": 1 + b} for a in range(rates) for b in range(sizes)]
    shards, whole, found = min(shards, len(points) * seeds), FitConfig(seed=5, seeds=seeds), {}
    for shard in range(shards):
        for part in divide(shard_of(groups(points, ["beta"], seeds), shard, shards), processes):
            own = part.config(whole, None)
            runs = [
                ({"members": own.members} | point, own.seed + seed)
                for point in read_points(own)
                for seed in range(own.seeds)
            ]
            assert not found.keys() & set(part.places(seeds))
            found |= dict(zip(part.places(seeds), runs, strict=True))
    assert found == dict(enumerate((x, 5 + seed) for x in points for seed in range(seeds)))


def test_an_array_may_count_from_zero_or_from_one():
    assert [read_shard(text, 9) for text in ("0/3", " 2 / 3", "3/3")] == [(0, 3), (2, 3), (0, 3)]
    assert as_terms([{}]) == ()
    for text in ("4/3", "1", "0/0", "-1/3", "0/10"):
        with pytest.raises(InputError, match="--shard"):
            read_shard(text, 9)
