"""A new agent is a file of its own and one line in the table."""

import sys

import jax
import numpy as np
import pytest

import fmrl_jax
from fmrl_jax import cli, jobs
from fmrl_jax.agents import train_agent
from fmrl_jax.agents.table import AGENTS
from fmrl_jax.commands.train.config import ALGORITHMS
from tests.probes import Probe

BANDIT = '''
from dataclasses import dataclass

import jax

from fmrl_jax.agents.dqn import QAgent, chosen
from fmrl_jax.agents.networks import Network, encoder_for
from fmrl_jax.agents.online import OnlineLearner
from fmrl_jax.agents.policies import QPolicy
from fmrl_jax.agents.recipe import OnlineRecipe


@dataclass(frozen=True, kw_only=True, eq=False)
class BanditLearner(OnlineLearner):
    width: int
    hparam_names = ("learning_rate",)

    def export(self, state):
        return QPolicy(state.agent.network)

    def _new_agent(self, key, hparams, data, replay):
        spec = self.spec
        return QAgent.of(Network.create(key, encoder_for(spec), (self.width,), spec.num_actions))

    def _behaviour(self, agent, hparams):
        return QPolicy(agent.network, 1.0)

    def _learn(self, key, agent, hparams, data, replay, since):
        batch = replay.sample(key, 16)

        def loss(network):
            values = jax.vmap(chosen)(jax.vmap(network)(batch.observation), batch.action)
            return ((values - batch.reward) ** 2).mean()

        agent = agent.improve(loss, {**hparams, "target_rate": 1.0})
        return agent, {"loss": agent.loss}


@dataclass(frozen=True, kw_only=True)
class Bandit(OnlineRecipe):
    """Take the action with the best immediate reward."""

    width: int = 8
    """Units in the one hidden layer."""
    learning_rate: float = 0.03

    rate_names = ("learning_rate",)
    discrete_actions = True

    def learner(self, env):
        return BanditLearner(env=env, width=self.width, **self.online_sizes(env))
'''
MATCHING = Probe(lambda cue, _, action: action == (cue > 0), discrete=True)


@pytest.fixture(autouse=True)
def bandit(tmp_path, monkeypatch):
    (tmp_path / "bandit_agent.py").write_text(BANDIT)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(AGENTS._entries, "bandit", "bandit_agent:Bandit")
    monkeypatch.setattr(ALGORITHMS, "_configs", dict(ALGORITHMS._configs))
    yield
    sys.modules.pop("bandit_agent", None)


def test_it_is_listed_without_being_imported():
    listed = ALGORITHMS.for_parsing(["sac"])
    assert listed["bandit"].__doc__ == "Take the action with the best immediate reward."
    assert listed["sac"] is jobs.SacConfig
    assert "bandit_agent" not in sys.modules


def test_it_has_flags_and_help(capsys):
    with pytest.raises(SystemExit):
        cli.parse(["train", "bandit", "--help"])
    words = " ".join(capsys.readouterr().out.replace("│", " ").split())
    assert "Units in the one hidden layer. (default: 8)" in words
    assert "--seeds" in words


@pytest.mark.slow
def test_it_is_swept_and_has_the_recipe(tmp_path):
    flags = f"--width 4 --sweep learning-rate=0.03,1e-9 --out {tmp_path / 'run'}".split()
    _, config, _ = cli.parse(["train", "bandit", f"{__name__}:MATCHING", *flags])
    result = jobs.train(config)
    assert [run["hparams"]["learning_rate"] for run in result["runs"]] == [0.03, 1e-9]
    assert (result["runs"][0]["name"], result["runs"][0]["metrics"]["return"]) == ("bandit", 1)
    assert result["config"]["steps"] == 100
    stored, direct = fmrl_jax.load(result["out"]), train_agent("bandit", MATCHING, width=4)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), stored, direct)
