"""A small program beside each process of a job, which passes its messages by ``jax.distributed``.

It answers each line of its input with the lines of all processes. When a process is lost,
``jax.distributed`` aborts the others. Here that ends only the relay, and the job has time for a
checkpoint and a message.
"""

import json
import os
import sys
from typing import Any

SILENCE = 30
"""Seconds without a sign of life until a machine counts as lost."""


def main(coordinator: str, processes: int | None, index: int | None) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Gloo prints to the standard output.

    import jax
    import numpy as np
    from jax.experimental.multihost_utils import process_allgather

    def gather(line: bytes) -> list[Any]:
        longest = int(process_allgather(np.int32(len(line))).max())
        # Few lengths, since each is compiled.
        padded = np.frombuffer(line.ljust(max(2 ** longest.bit_length(), 512)), np.uint8)
        return [json.loads(row.tobytes()) for row in process_allgather(padded)]

    named = coordinator != "auto"
    jax.distributed.initialize(
        coordinator if named else None,
        processes,
        index,
        cluster_detection_method="deactivate" if named and None not in (processes, index) else None,
        heartbeat_timeout_seconds=SILENCE,
    )
    print(json.dumps([jax.process_index(), jax.process_count()]), file=answers)
    for line in sys.stdin.buffer:
        if not line.strip():
            return
        print(json.dumps(gather(line)), file=answers)
    os._exit(1)  # The job is dead. Leaving in order would wait for the others.


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
