"""What policy gradient trains on a table: a distribution of the targets, given a row."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from scipy.special import ndtri

from fmrl_jax.backend.columns import batch_layout
from fmrl_jax.data.files.sources import Source, open_table
from fmrl_jax.data.files.tables import Table
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Params
from fmrl_jax.nets.distributions import Categorical, Gaussian
from fmrl_jax.nets.mlp import MLP
from fmrl_jax.pytrees import Node
from fmrl_jax.transforms.features import Features
from fmrl_jax.transforms.scaling import Scaler

Prediction: TypeAlias = Any
"""A ``Categorical`` for classes, and a ``Gaussian`` for numbers."""
ROWS_AT_ONCE = 4096
LOG_SCALE_LIMIT = 4.0
"""How far the logarithm of a row's scale can lie from that which all rows share."""


class RowPolicy(Node):
    """A network from a row's inputs to a ``Categorical``, or a ``Gaussian`` in standard units."""

    hidden: tuple[int, ...] = struct.field(pytree_node=False)
    """Without hidden layers it is linear."""
    params: dict[str, Params]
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
        params: dict[str, Params] = {
            "network": _network(hidden, heads).init(key, jnp.zeros(inputs))
        }
        if not classifies:
            params["log_scale"] = jnp.zeros(outputs)
            params |= {"lower": jnp.zeros((outputs, outputs))} if correlated else {}
        return cls(hidden, params)

    def __call__(self, inputs: Float[Array, " inputs"]) -> Prediction:
        return self._distribution(self._heads(inputs))

    def of_batch(self, inputs: Float[Array, "rows inputs"]) -> Prediction:
        """What ``vmap`` would give, in the layout that trains fastest on this device."""
        layout = batch_layout()
        heads = layout.apply(self._heads)(layout.arrange(inputs))
        return jax.vmap(self._distribution, layout.axis)(heads)

    def _heads(self, inputs: Array) -> Array:
        weights = self.params["network"]
        heads = len(weights["params"]["layers"]["head"]["bias"])
        return jnp.asarray(_network(self.hidden, heads).apply(weights, inputs))

    def _distribution(self, found: Array) -> Prediction:
        if "log_scale" not in self.params:
            return Categorical(found)
        log_scale = self.params["log_scale"]
        mean, own = jnp.split(found, [len(log_scale)])
        if len(own):
            log_scale += LOG_SCALE_LIMIT * jnp.tanh(own / LOG_SCALE_LIMIT)
        return Gaussian(mean, log_scale, self.params.get("lower"))

    def of_rows(self, inputs: Float[np.ndarray, "rows inputs"]) -> Prediction:
        """The distributions of many rows, stacked on the host."""
        size = min(ROWS_AT_ONCE, len(inputs))
        parts = [
            jax.device_get(
                _of_rows(self, np.resize(inputs[at : at + size], (size, inputs.shape[1])))
            )
            for at in range(0, len(inputs), size)
        ]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: len(inputs)], *parts)


class TableModel(Node):
    """What ``fit_table_model`` and ``fmrl reward`` make.

    As a pure function of one row, it is ``policy(features.encode(table)[row])``.
    """

    targets: tuple[str, ...] = struct.field(pytree_node=False)
    """The names of the columns that it predicts."""
    classes: tuple[str, ...] = struct.field(pytree_node=False)
    """Empty for regression."""
    features: Features
    """Turns a table's columns into the policy's inputs."""
    scaler: Scaler | None
    """That of the targets. The policy covers those that vary."""
    policy: RowPolicy
    """Maps one row's inputs to a distribution of its targets."""

    @property
    def reward_rows(self) -> tuple[str, ...]:
        """What the rows of the reward's matrix stand for: the classes, or the targets that vary."""
        if self.scaler is None:
            return self.classes
        return tuple(x for x, scale in zip(self.targets, self.scaler.scale, strict=True) if scale)

    def predict(
        self, rows: Source | Table | Float[ArrayLike, "rows inputs"], level: float = 0.9
    ) -> dict[str, np.ndarray]:
        """Predict the targets of each row.

        Args:
            rows: A file, a DataFrame or named columns; or an array, if it was fitted to one.
            level: The share of outcomes that an interval holds.

        Returns:
            ``[rows]`` columns by name, in the table's own terms. A number comes with its interval,
            as ``NAME_lower`` and ``NAME_upper``, and a class with each ``p(NAME=CLASS)``.
        """
        if isinstance(rows, np.ndarray | jax.Array | list | tuple):
            rows = named_columns("rows", rows)
        table = rows if isinstance(rows, Table) else open_table(rows, self.features.names)  # type: ignore[arg-type]
        found = self.policy.of_rows(self.features.encode(table))
        if self.scaler is None:
            (name,), shares = self.targets, np.asarray(found.probabilities)
            columns = {f"p({name}={one})": shares[:, at] for at, one in enumerate(self.classes)}
            return {name: np.array(self.classes)[shares.argmax(axis=1)], **columns}
        half_width = ndtri((1 + level) / 2) * np.asarray(found.deviations)
        ends, varying = {}, np.asarray(self.scaler.scale) > 0
        for suffix, sign in (("", 0), ("_lower", -1), ("_upper", 1)):
            standard = np.zeros((len(table), len(varying)))
            standard[:, varying] = found.mean + sign * half_width
            ends[suffix] = self.scaler.inverse(standard)
        return {
            name + suffix: values[:, index]
            for index, name in enumerate(self.targets)
            for suffix, values in ends.items()
        }


def named_columns(
    argument: str, values: ArrayLike | Sequence[ArrayLike], prefix: str = "column"
) -> dict[str, np.ndarray]:
    """The columns of an array, as ``column_0``, ``column_1`` and so on."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(
            f"The rows of `{argument}` differ in length. Give all one length."
        ) from error
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(f"`{argument}` has the shape {array.shape}. Give [rows, columns].")
    return {f"{prefix}_{at}": x for at, x in enumerate(array.reshape(len(array), -1).T)}


def _network(hidden: tuple[int, ...], outputs: int) -> MLP:
    return MLP(hidden, outputs, skip=bool(hidden))


_of_rows = jax.jit(RowPolicy.of_batch)
