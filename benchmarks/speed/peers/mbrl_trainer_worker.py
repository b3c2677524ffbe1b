"""mbrl-lib's ``ModelTrainer``, at the settings that it ships for MBPO on HalfCheetah.

A request with a way starts a training, and an empty one lets it go on. After each epoch the
worker saves its members' summed test predictions, and answers with their validation scores and
the seconds so far.
"""

import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mbrl import models
from mbrl.types import TransitionBatch
from mbrl.util.replay_buffer import BootstrapIterator, TransitionIterator

from benchmarks.speed.peers.mbrl_worker import gaussian_ensemble
from benchmarks.speed.peers.serving import Talk
from benchmarks.speed.peers.torch_setup import compiled, set_up

LEARNING_RATE, WEIGHT_DECAY = 1e-3, 1e-5


class Interrupted(Exception):
    """Carries the next request, or None after the last."""


def _read(path: Path) -> TransitionBatch:
    observations, actions, following = np.load(path).values()
    unused = np.zeros(len(actions), np.float32)
    return TransitionBatch(observations, actions, following, unused, unused, unused)


def _train(talk: Talk, way: str, folder: str, first: int, batch: int, **sizes: Any) -> None:
    train, validation, test = (
        _read(Path(folder, f"{part}.npz")) for part in ("train", "validation", "test")
    )
    began, random = time.perf_counter(), np.random.default_rng(first)
    torch.manual_seed(first)
    network = gaussian_ensemble(**sizes)
    eager, fast = network.loss, compiled(network.loss, way, sizes["device"])
    # An epoch's last batch is shorter, and not worth a second compiling.
    network.loss = lambda x, target: (fast if x.shape[1] == batch else eager)(x, target)
    model = models.OneDTransitionRewardModel(
        network, normalize=True, normalize_double_precision=True, learned_rewards=False
    )
    model.update_normalizer(train)
    trainer = models.ModelTrainer(model, LEARNING_RATE, WEIGHT_DECAY)
    trainer.optimizer = torch.optim.Adam(
        model.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True
    )

    def after_epoch(_: Any, call: int, epoch: int, loss: float, scores: Any, best: Any) -> None:
        nonlocal began
        scores, paused = scores.tolist(), time.perf_counter()
        with torch.no_grad():
            inputs = model._get_model_input(test.obs, test.act)
            changes, _ = network.forward(inputs, use_propagation=False)
        np.save(Path(folder, f"changes-{first}.npy"), changes.sum(0).cpu().numpy())
        talk.answer({"seconds": paused - began, "scores": scores})
        if (request := next(talk.requests, None)) != []:
            raise Interrupted(request)
        began += time.perf_counter() - paused

    resampled = BootstrapIterator(
        train, batch, sizes["members"], shuffle_each_epoch=True, permute_indices=False, rng=random
    )
    trainer.train(resampled, TransitionIterator(validation, batch), callback=after_epoch)


def main() -> None:
    talk = Talk()
    set_up(talk.settings["threads"], talk.settings["device"])
    request = next(talk.requests, None)
    while request:
        try:
            _train(talk, *request, **talk.settings)
        except Interrupted as interruption:
            (request,) = interruption.args


if __name__ == "__main__":
    main()
