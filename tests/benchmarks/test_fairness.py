"""The rules that keep the speed benchmarks fair. Nothing here is timed."""

import os

import numpy as np

from benchmarks.speed import timing
from benchmarks.speed.peers import processes
from benchmarks.speed.time_to_accuracy import PATIENCE, until_stale


def test_a_peer_counts_at_its_best_and_the_ratio_is_against_the_strongest(monkeypatch):
    monkeypatch.setattr(timing, "PAUSE", 0)
    times, calls = {"a, slow": 9.0, "a, fast": 4.0, "b, only": 3.0, "library": 1.0}, []
    others = {name: lambda name=name: calls.append(name) or times[name] for name in times}
    turns = timing.Turns(others, own=["library"])
    for ours in [100.0] + [2.0] * 6:
        turns.add(ours)
    found = turns.medians()
    assert (found["peers"], found["library_s"]) == ({"a": 4.0, "b": 3.0}, 1.0)
    assert (found["strongest"], found["ratio"]) == ("b, only", 1.5)
    assert (calls.count("a, slow"), calls.count("a, fast")) == (1 + timing.TRIAL_ROUNDS, 7)


def test_the_processes_on_each_core_or_card_do_all_the_work_once(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {2, 5, 7}, raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    peer = processes.Peer("worker", (), (), "members")
    monkeypatch.setattr(processes, "peer_device", lambda: "cpu")
    shares = processes.arrangements(peer, {"members": 7})["a process on each core"]
    assert [(x.core, x.sizes["first"], x.sizes["members"]) for x in shares] == [
        *((2, 0, 2), (5, 2, 2), (7, 4, 3))
    ]
    monkeypatch.setattr(processes, "peer_device", lambda: "cuda")
    shares = processes.arrangements(peer, {"members": 7})["a process on each GPU"]
    assert [(*x.variables.values(), x.sizes["members"]) for x in shares] == [("3", 3), ("1", 4)]


def test_mbrl_lib_trains_on_while_any_member_gains_a_hundredth():
    scores = [[1, 1], [1, 0.995], [2, 0.98]] + [[0.995, 0.975]] * 20
    assert len(list(until_stale({"scores": np.array(x)} for x in scores))) == 3 + PATIENCE
