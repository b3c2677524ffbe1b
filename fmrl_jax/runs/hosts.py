"""Several processes that work on one run folder, each with its own devices."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from fmrl_jax.errors import HostLostError, InputError, reason_of
from fmrl_jax.runs import relay

ROUND = 0.5
"""Seconds between two exchanges of the processes' states."""
_LOST = "Another process is lost."
_REMEDY = "The checkpoints are whole: the same command goes on, with any number of processes."


class Hosts:
    """This process among the others. Without a relay it is alone."""

    def __init__(self, pipes: tuple[IO[str], IO[str]] | None = None) -> None:
        self._pipes, self._state, self._fault = pipes, "working", ""
        self._others_done = threading.Event()
        place: list[int] = json.loads(pipes[1].readline()) if pipes else [0, 1]
        self.index, self.count = place

    def exchange(self, message: Any = None) -> list[Any]:
        """The message of each process. All must call it."""
        if self._pipes is None:
            return [message]
        try:
            print(json.dumps(message), file=self._pipes[0], flush=True)
            return json.loads(self._pipes[1].readline())
        except (OSError, json.JSONDecodeError):
            raise HostLostError(f"{_LOST} {_REMEDY}") from None

    @contextmanager
    def together(self) -> Iterator[None]:
        """Stop, as on SIGTERM, if another process does. All leave the block at once."""
        if self._pipes is None:
            self._others_done.set()
            yield
            return
        before = signal.signal(signal.SIGTERM, self._stop)
        watcher = threading.Thread(target=self._watch, daemon=True)
        watcher.start()
        try:
            yield
            self._state = "done"
            watcher.join()
            if self._fault:
                raise HostLostError
        except BaseException as error:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            fault, cause = self._fault, reason_of(error, with_type=True)
            self._state = fault or f"Process {self.index} stopped: {cause}."
            watcher.join(relay.SILENCE)
            if fault:  # Whatever was interrupted may have given the error another type.
                raise HostLostError(f"{fault} {_REMEDY}") from error
            raise
        finally:
            signal.signal(signal.SIGTERM, before)

    def wait_for_others(self) -> None:
        self._others_done.wait()

    def _stop(self, *_: object) -> None:
        self._fault = self._fault or f"Process {self.index} was told to stop."
        raise HostLostError

    def _watch(self) -> None:
        while True:
            try:
                states = self.exchange(self._state)
            except HostLostError:
                states = [_LOST]
            if faults := set(states) - {"working", "done"}:
                if not self._fault and self._state in ("working", "done"):
                    self._fault = min(faults)
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
                return
            if "working" not in states[1:]:
                self._others_done.set()
            if "working" not in states:
                return
            time.sleep(ROUND)


@contextmanager
def meet(coordinator: str | None, processes: int | None, index: int | None) -> Iterator[Hosts]:
    """Wait for all processes. The coordinator ``auto`` is found by JAX, as under Slurm."""
    if coordinator is None:
        yield Hosts()
        return
    command = [sys.executable, "-P", relay.__file__, json.dumps([coordinator, processes, index])]
    alone = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1", "XLA_FLAGS": ""}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        child = subprocess.Popen(command, env=os.environ | alone, text=True, **pipes)
        assert child.stdin is not None
        assert child.stdout is not None
        try:
            try:
                hosts = Hosts((child.stdin, child.stdout))
            except json.JSONDecodeError:
                raise InputError(
                    f"The processes did not meet: {_complaint(child, log)}. Start all of them "
                    "within five minutes, on a free port. Without Slurm or a TPU pod, give "
                    "`coordinator` HOST:PORT, `processes` and `process_id`."
                ) from None
            yield hosts
        finally:
            # The first relay must outlive the others' last answer, which an empty line ensures.
            with suppress(OSError, subprocess.TimeoutExpired):
                child.communicate("\n", timeout=5)
            child.kill()
            child.wait()


def _complaint(child: subprocess.Popen[str], log: IO[str]) -> str:
    child.wait()
    log.seek(0)
    lines = [line for line in log if "error" in line.lower()] or ["no cause was given"]
    return lines[-1].strip()[:300].rstrip(".")
