"""What policy gradient trains on a table: a distribution of the targets, given a row."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray
from scipy.special import ndtri

from fmrl_jax.data.files.sources import Source, open_table
from fmrl_jax.data.files.tables import Table
from fmrl_jax.nets.distributions import Categorical, Gaussian
from fmrl_jax.nets.mlp import MLP
from fmrl_jax.transforms.features import Features
from fmrl_jax.transforms.scaling import Scaler

ROWS_AT_ONCE = 4096
SCALE_REACH = 4.0
"""How far the logarithm of a row's scale can lie from that which all rows share."""


class RowPolicy(struct.PyTreeNode):
    """A network from a row's inputs to a ``Categorical``, or a ``Gaussian`` in standard units."""

    hidden: tuple[int, ...] = struct.field(pytree_node=False)
    """Without hidden layers it is linear."""
    params: dict[str, Any]
    """``network``; for a Gaussian also ``log_scale``, and ``lower`` if it is correlated."""

    @classmethod
    def create(
        cls,
        key: PRNGKeyArray,
        inputs: int,
        outputs: int,
        hidden: tuple[int, ...] = (),
        *,
        classifies: bool = False,
        correlated: bool = False,
        varying_scale: bool = False,
    ) -> "RowPolicy":
        """A uniform or a standard normal policy."""
        heads = outputs * (2 if varying_scale and not classifies else 1)
        params: dict[str, Any] = {"network": _network(hidden, heads).init(key, jnp.zeros(inputs))}
        if not classifies:
            params["log_scale"] = jnp.zeros(outputs)
            params |= {"lower": jnp.zeros((outputs, outputs))} if correlated else {}
        return cls(hidden, params)

    def __call__(self, inputs: Float[Array, " inputs"]) -> Any:
        return self._distribution(self._heads(inputs))

    def of_batch(self, inputs: Float[Array, "rows inputs"]) -> Any:
        """What ``vmap`` would give, with a gradient that is faster on a CPU."""
        return jax.vmap(self._distribution, 1)(self._heads(inputs.T))

    def _heads(self, inputs: Array) -> Any:
        weights = self.params["network"]
        heads = len(weights["params"]["layers"]["head"]["bias"])
        return _network(self.hidden, heads).apply(weights, inputs)

    def _distribution(self, found: Array) -> Any:
        if "log_scale" not in self.params:
            return Categorical(found)
        log_scale = self.params["log_scale"]
        mean, own = jnp.split(found, [len(log_scale)])
        if len(own):
            log_scale += SCALE_REACH * jnp.tanh(own / SCALE_REACH)
        return Gaussian(mean, log_scale, self.params.get("lower"))

    def of_rows(self, inputs: Float[np.ndarray, "rows inputs"]) -> Any:
        """The distributions of many rows, stacked on the host."""
        size = min(ROWS_AT_ONCE, len(inputs))
        parts = [
            jax.device_get(
                _of_rows(self, np.resize(inputs[at : at + size], (size, inputs.shape[1])))
            )
            for at in range(0, len(inputs), size)
        ]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: len(inputs)], *parts)


class TableModel(struct.PyTreeNode):
    """What ``fmrl reward`` makes. ``policy(features.encode(table)[row])`` is its pure form."""

    targets: tuple[str, ...] = struct.field(pytree_node=False)
    classes: tuple[str, ...] = struct.field(pytree_node=False)
    """Empty for regression."""
    features: Features
    scaler: Scaler | None
    """That of the targets. The policy covers those that vary."""
    policy: RowPolicy

    @property
    def reward_rows(self) -> tuple[str, ...]:
        """What the rows of the reward's matrix stand for: the classes, or the targets that vary."""
        if self.scaler is None:
            return self.classes
        return tuple(x for x, scale in zip(self.targets, self.scaler.scale, strict=True) if scale)

    def predict(self, rows: Source | Table, level: float = 0.9) -> dict[str, np.ndarray]:
        """Columns for a file or a mapping of columns: each target, in the table's own terms.

        Beside a class stands each one's probability, and beside a number its interval.
        """
        table = rows if isinstance(rows, Table) else open_table(rows)
        found = self.policy.of_rows(self.features.encode(table))
        if self.scaler is None:
            (name,), shares = self.targets, np.asarray(found.probabilities)
            columns = {f"p({name}={one})": shares[:, at] for at, one in enumerate(self.classes)}
            return {name: np.array(self.classes)[shares.argmax(axis=1)], **columns}
        reach = ndtri((1 + level) / 2) * np.asarray(found.deviations)
        ends, varying = {}, np.asarray(self.scaler.scale) > 0
        for suffix, sign in (("", 0), ("_lower", -1), ("_upper", 1)):
            standard = np.zeros((len(table), len(varying)))
            standard[:, varying] = found.mean + sign * reach
            ends[suffix] = self.scaler.inverse(standard)
        return {
            name + suffix: values[:, index]
            for index, name in enumerate(self.targets)
            for suffix, values in ends.items()
        }


def _network(hidden: tuple[int, ...], outputs: int) -> MLP:
    return MLP(hidden, outputs, skip=bool(hidden))


_of_rows = jax.jit(RowPolicy.of_batch)
