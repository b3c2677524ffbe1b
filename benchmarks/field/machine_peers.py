"""Trains jax-sysid or deepSI in its own environment, with the models and settings of its README.

It takes the peer's name, a folder with ``data.npz``, and settings as JSON. For each trained model
it writes the free runs of every part but the training rows into that folder.
"""

import itertools
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

Simulate = Callable[[np.ndarray, np.ndarray], np.ndarray]
UNITS = 16


def jax_sysid(data: Any, settings: dict[str, Any]) -> Iterator[Simulate]:
    """Residual networks by Adam and then L-BFGS, from one start after another."""
    import jax
    from jax_sysid.models import Model

    order, context, began = settings["order"], settings["context"], time.monotonic()

    def transition(x: Any, u: Any, params: Any) -> Any:
        a, b, state_in, action_in, bias, head, offset = params[:7]
        return a @ x + b @ u + head @ jax.nn.sigmoid(state_in @ x + action_in @ u + bias) + offset

    def output(x: Any, u: Any, params: Any) -> Any:
        c, d, state_in, bias, head, offset = params[7:]
        direct = settings["feedthrough"] * d @ u
        return c @ x + direct + head @ jax.nn.sigmoid(state_in @ x + bias) + offset

    shapes = [(order, 1), (UNITS, order), (UNITS, 1), (UNITS,), (order, UNITS), (order,)]
    shapes += [(1, order), (1, 1), (5, order), (5,), (1, 5), (1,)]
    for start in itertools.count():
        random = np.random.default_rng([settings["seed"], start])
        drawn = [0.1 * (len(shape) > 1) * random.normal(size=shape) for shape in shapes]
        model = Model(order, 1, 1, state_fcn=jax.jit(transition), output_fcn=jax.jit(output))
        model.init(params=[0.5 * np.eye(order), *drawn])
        model.loss(rho_x0=1e-4, rho_th=1e-4)
        model.optimization(adam_epochs=1000, lbfgs_epochs=1000, iprint=-1)
        model.fit(data["train_y"], data["train_u"])
        yield (
            lambda y, u, model=model: model.predict(  # type: ignore[misc]
                model.learn_x0(u[:context], y[:context], verbosity=False), u
            )[0]
        )
        if time.monotonic() - began > settings["seconds"]:
            return


def deep_si(data: Any, settings: dict[str, Any]) -> Iterator[Simulate]:
    """SUBNET by Adam. When it is interrupted, it keeps its best weights on validation rows."""
    import deepSI
    import torch

    torch.manual_seed(settings["seed"])
    torch.set_num_threads(1)
    train, validation = (
        deepSI.Input_output_data(u=data[f"{x}_u"], y=data[f"{x}_y"])
        for x in ("train", "validation")
    )
    sizes = {"nx": settings["order"], "nb": 20, "na": 20, "feedthrough": settings["feedthrough"]}
    model = deepSI.SUBNET(*deepSI.get_nu_ny_and_auto_norm(train), **sizes)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(int(settings["seconds"]) + 1)
    deepSI.fit(model, train, validation, n_its=10**7, val_freq=100)

    def simulate(y: np.ndarray, u: np.ndarray) -> np.ndarray:
        skipped = settings["context"] - 20
        found = model.simulate(deepSI.Input_output_data(u=u[skipped:], y=y[skipped:])).y
        return np.vstack([y[:skipped], found])

    yield simulate


def main(name: str, folder: Path, settings: dict[str, Any]) -> None:
    os.environ |= {"HOME": str(folder), "TQDM_DISABLE": "1"}  # deepSI keeps checkpoints at home.
    raw = dict(np.load(folder / "data.npz"))
    scales = {kind: (raw[f"train_{kind}"].mean(), raw[f"train_{kind}"].std()) for kind in "uy"}
    data = {key: (x - scales[key[-1]][0]) / scales[key[-1]][1] for key, x in raw.items()}
    parts = {key[:-2] for key in data} - {"train"}
    for trial, simulate in enumerate((deep_si if name == "deepSI" else jax_sysid)(data, settings)):
        found = {x: np.reshape(simulate(data[f"{x}_y"], data[f"{x}_u"]), (-1, 1)) for x in parts}
        paths: Any = {part: path * scales["y"][1] + scales["y"][0] for part, path in found.items()}
        np.savez(folder / f"forecasts-{settings['seed']}-{trial}.npz", **paths)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3]))
