"""The agents by name. Nothing here imports JAX.

To add one, write its ``Recipe`` in a file of its own and give it a line below. It then has
``fmrl train NAME`` with flags, help and sweeps, and ``train_agent``.
"""

import ast
import importlib.util
import inspect

from fmrl_jax.registry import Registry


class AgentTable(Registry):
    """The class of each agent's recipe, which is imported when the agent is chosen."""

    def summary(self, name: str) -> str:
        """The docstring of an agent's recipe, read without running its file."""
        if not isinstance(entry := self._entries[name], str):
            return inspect.getdoc(entry) or ""
        module, _, kind = entry.partition(":")
        source = importlib.util.find_spec(module).loader.get_source(module)  # type: ignore[union-attr]
        classes = {x.name: x for x in ast.parse(source).body if isinstance(x, ast.ClassDef)}
        return ast.get_docstring(classes[kind]) or ""


AGENTS = AgentTable(
    {
        "tdmpc": "fmrl_jax.agents.tdmpc:Tdmpc",
        "sac": "fmrl_jax.agents.sac:Sac",
        "ppo": "fmrl_jax.agents.ppo:Ppo",
        "dqn": "fmrl_jax.agents.dqn:Dqn",
        "pets": "fmrl_jax.agents.pets:Pets",
        "mbpo": "fmrl_jax.agents.mbpo:Mbpo",
        "mpc": "fmrl_jax.agents.mpc:Mpc",
        "offline": "fmrl_jax.agents.offline_recipe:Offline",
        "dicl-sac": "fmrl_jax.agents.dicl_sac:DiclSac",
    }
)
