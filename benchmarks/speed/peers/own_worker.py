"""Our own work in a process of its own: as a library that nobody has set up, or in bfloat16."""

import pkgutil
import sys
import warnings

import fmrl_jax
from benchmarks.speed.peers.serving import Talk
from fmrl_jax.commands.bench.measuring import time_rounds

MOST_ROUNDS = 1000


def main() -> None:
    talk = Talk()
    if talk.settings["configure"]:
        fmrl_jax.configure_process()
    warnings.filterwarnings("ignore", ".*configure_process")

    def record(taken: float, steps: int) -> None:
        talk.answer(taken / steps)
        if next(talk.requests, None) is None:
            sys.exit()

    work = pkgutil.resolve_name(talk.settings["work"])(*talk.settings["arguments"])
    _, repeats = next(talk.requests)
    time_rounds(work, repeats, MOST_ROUNDS, record)


if __name__ == "__main__":
    main()
