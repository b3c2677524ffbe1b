"""Figure 6.1 (Benechehab 2026): what tuning on the parity of digits costs in clothes' accuracy.

The folder holds ``mnist_5k.npz`` (images, labels) and ``fashion_mnist_6k.npz`` (train_images,
train_labels, test_images, test_labels).
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure

from benchmarks import tables
from benchmarks.tables import show as show
from fmrl_jax.rewards import EmbeddingReward, heuristic_reward, reinforce_loss
from fmrl_jax.rewards.learner import RewardLearner, RowData, Rows
from fmrl_jax.runs import Run, grid, train

SEEDS, RATES, STEPS, EVERY = 3, (1e-4, 3e-4, 1e-3, 3e-3), 800, 40
FIRST_DIGITS, HELD = 200, 500
"""Pretraining sees so few digits that tuning has something to add."""
LEVELS, ENTROPY = (0.88, 0.90, 0.92, 0.94), 0.1


@dataclass(frozen=True)
class Tuning:
    """The example answers are 0 for an even digit and 1 for an odd one."""

    method: str

    def init(self, key: Any, hparams: Any, data: Any) -> Any:
        return key, data["policy"], optax.scale_by_adam().init(data["policy"])

    def step(self, state: Any, hparams: Any, data: Any) -> Any:
        (key, draw_key, sample_key), policy = jax.random.split(state[0], 3), state[1]

        def reward(label: Any, answer: Any) -> Any:
            if self.method == "oracle":
                return 1.0 * (label % 2 == answer)
            quadratic, table = data["rewards"][self.method]
            return EmbeddingReward(quadratic, jnp.asarray(table).__getitem__)(label, answer)

        def one(policy: Any, key: Any, row: Rows) -> Any:
            if self.method == "supervised":
                return -policy(row.inputs).log_prob(row.targets)
            return reinforce_loss(key, policy(row.inputs), reward, row.targets, ENTROPY)

        batch = jax.random.split(sample_key, 64), data["digits"].draw(draw_key, 64)
        loss, gradient = jax.value_and_grad(
            lambda x: jax.vmap(one, (None, 0, 0))(x, *batch).mean()
        )(policy)
        updates, optimiser = optax.scale_by_adam().update(gradient, state[2])
        return (key, optax.tree.add_scale(policy, -hparams["rate"], updates), optimiser), {
            "loss": loss
        }

    def validate(self, state: Any, hparams: Any, data: Any) -> Any:
        def accuracy(name: str, rows: Rows) -> Any:
            chosen = jax.vmap(state[1])(rows.inputs).logits.argmax(axis=1)
            return jnp.mean((chosen % 2 if "parity" in name else chosen) == rows.targets)

        return state, {name: accuracy(name, rows) for name, rows in data["held"].items()}

    def export(self, state: Any) -> Any:
        return state[1]


def _data(folder: Path) -> dict[str, Any]:
    def rows(images: np.ndarray, labels: np.ndarray, task: int) -> Rows:
        inputs = np.column_stack(
            [images.reshape(len(images), -1) / 255, np.full(len(images), task)]
        )
        return Rows(inputs.astype(np.float32), labels.astype(int))

    def part(rows: Rows, *ends: int | None) -> Rows:
        return jax.tree.map(lambda leaf: leaf[slice(*ends)], rows)

    mnist, fashion = (np.load(folder / f"{name}.npz") for name in ("mnist_5k", "fashion_mnist_6k"))
    order = (random := np.random.default_rng(0)).permutation(len(mnist["labels"]))
    digits = rows(mnist["images"][order], mnist["labels"][order] % 2, 1)
    clothes = rows(fashion["train_images"], fashion["train_labels"], -1)
    held = {
        "parity_validation": part(digits, HELD),
        "parity": part(digits, HELD, 3 * HELD),
        "clothes_validation": part(clothes, HELD),
        "clothes": rows(fashion["test_images"], fashion["test_labels"], -1),
    }
    digits, clothes = part(digits, 3 * HELD, None), part(clothes, HELD, None)
    # In pretraining, any label of the right parity is an answer.
    first = jax.tree.map(lambda x: np.concatenate([x[:FIRST_DIGITS]] * 20), digits)
    first = first.replace(targets=first.targets + 2 * random.integers(0, 5, len(first.targets)))
    both = jax.tree.map(lambda *parts: np.concatenate(parts), first, clothes)
    learner, data = (
        RewardLearner(method="nll", hidden=(64, 64)),
        RowData(both, held["clothes_validation"], 10),
    )
    start = Run(0, {"learning_rate": 2e-3, "decay_steps": 1000})
    ((policy, _),) = train(learner, data, [start], steps=1000, log_every=1000).models
    return {"policy": policy, "digits": digits, "held": held, "rewards": _rewards(policy, digits)}


def _rewards(policy: Any, digits: Rows) -> dict[str, Any]:
    """Each reward's matrix, and its embedding of the ten labels.

    Only ``outcome`` is told which labels are even. The others see the example answers and, for
    ``errors`` and ``learned``, what the policy answers to the same images before it is tuned.
    """
    labels, answers = np.eye(10), np.eye(10)[digits.targets]
    chances = np.asarray(jax.nn.softmax(jax.vmap(policy)(digits.inputs).logits))
    # A label stands for the example answers of the images on which the policy gives it.
    learned = chances.T @ answers[:, :2] / chances.sum(axis=0)[:, None]
    tables = {"one-hot": labels, "outcome": np.eye(2)[np.arange(10) % 2], "learned": learned}
    rewards = {
        name: (heuristic_reward(table[digits.targets], ENTROPY, "isotropic"), table)
        for name, table in tables.items()
    }
    errors = labels[jax.random.categorical(jax.random.key(0), np.log(chances))] - answers
    return rewards | {"errors": (heuristic_reward(errors, ENTROPY, shrinkage=0.1), labels)}


def run(folder: str) -> dict[str, Any]:
    """For each level of parity, the rate and step that keep the most, judged on validation rows."""
    data, rows, figure = _data(Path(folder)), [], Figure((6, 4), layout="constrained")
    axes = figure.subplots()
    for method in ("supervised", "one-hot", "errors", "learned", "outcome", "oracle"):
        runs = grid(range(SEEDS), sweep={"rate": RATES})
        logs = train(Tuning(method), data, runs, steps=STEPS, log_every=EVERY).history
        means = {name: logs[name].reshape(-1, SEEDS).mean(axis=1) for name in data["held"]}
        axes.scatter(means["parity"], means["clothes"], 10, label=method)
        row = {"method": method}
        for level in LEVELS:
            kept = np.where(means["parity_validation"] >= level, means["clothes_validation"], -1)
            at = kept.argmax()
            found = f"{means['clothes'][at]:.3f} (parity {means['parity'][at]:.3f})"
            row[f"clothes at {level}"] = found if kept[at] >= 0 else "not reached"
        rows.append(row)
    axes.set(xlabel="Accuracy on parity", ylabel="Accuracy kept on clothes")
    axes.legend()
    before = Tuning("").validate((None, data["policy"]), {}, data)[1]
    return {"rows": rows, "before": before, "figure": tables.save_figure(figure, "forgetting")}
