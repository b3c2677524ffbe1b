"""The run folder: who may write to it, and whether it holds the same job."""

import json
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import filelock

from fmrl_jax.backend.memory import Demand
from fmrl_jax.errors import InputError
from fmrl_jax.runs.files import PARTIAL, plain, write_json
from fmrl_jax.runs.tracking import TRACKERS, Tracker
from fmrl_jax.runs.versions import versions_of
from fmrl_jax.settings import same_fingerprint

FORMAT_VERSION = 2
CONFIG = "config.json"
RESULT = "result.json"
INHERITED = "inherited.json"
"""What a part that has yet to begin takes over from its sweep."""
NOT_CONFIGURATION = ("dry_run", "coordinator", "processes", "process_id", "log")
"""Those of every job that trains."""
ADDED_SETTINGS: Mapping[str, Sequence[Any]] = {
    "network": (None, "auto", "mlp"),
    "optimiser": ("auto", "adamw"),
    "selection": ("auto", "full"),
    "order": (None,),
    **dict.fromkeys(("feedthrough", "no_feedthrough", "refit", "stream"), (False,)),
    "init": (None,),
    **dict.fromkeys(("integrators", "bounds", "inputs", "randomise", "init_map"), ([], ())),
    "physics": ("auto", "mjx"),
    "continuous": (False,),
    "first_axis": ("auto",),
    "id": (None,),
    "action_repeat": (1,),
    "critic": ("auto", "plain"),
    "atari_network": ("auto", "dqn"),
    "encoder": ("auto", "sentence-transformers/all-MiniLM-L6-v2"),
    "warm_start": (None, 0),
}
"""Settings that a folder may predate, or whose default has changed since. Each has the values that
resume such a folder, of which the last says what its release did."""
ONCE_FIXED: Mapping[str, Mapping[str, Any]] = {
    "forecast": {"batch_size": 16},
    "reward": {"batch_size": 256},
}
"""For each command, the first release's defaults of settings that are now left unset."""
UNSET = (None, "auto")
Fingerprint = str | Sequence[float]
"""A digest of files, or what code computes from fixed input, which rounding may move a little."""
Value = TypeVar("Value")
_LOCK = ".lock"
_PACKAGES = ("fmrl-jax", "jax", "flax", "optax", "orbax-checkpoint", "numpy", "mujoco")


class Rehearsed(Exception):
    """Ends a dry run where the job would begin, with all its input accepted."""

    def __init__(self, digest: str, demand: Demand) -> None:
        self.digest, self.demand = digest, demand


def new_folder(command: str) -> Path:
    """A fresh folder under ``runs/``."""
    prefix = f"{command}-{time.strftime('%Y%m%d-%H%M%S')}-"
    try:
        Path("runs").mkdir(exist_ok=True)
        path = Path("runs") / Path(tempfile.mkdtemp(prefix=prefix, dir="runs")).name
        shutil.copymode("runs", path)
    except OSError as error:
        raise InputError(f"runs/ cannot be written ({error.strerror}). Give `out`.") from error
    return path


def read_config(folder: Path) -> dict[str, Any]:
    """What a run folder says of itself."""
    path = folder / CONFIG
    if not path.is_file():
        raise InputError(
            f"{folder} is not a run folder: it has no {CONFIG}. Name one that a job made."
        )
    try:
        record = json.loads(path.read_bytes())
        version, _ = int(record["format_version"]), dict(record["config"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or not from fmrl. Use another folder.") from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{folder} has format version {version}, and this fmrl-jax reads up to "
            f"{FORMAT_VERSION}. Upgrade fmrl-jax."
        )
    return record


def read_result(folder: Path, commands: Sequence[str]) -> dict[str, Any]:
    """The result of a finished job, which must be one of these."""
    require_command(folder, commands)
    try:
        return dict(json.loads((folder / RESULT).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"{folder} has no result yet. Run its command again to finish it."
        ) from error


def require_command(folder: Path, commands: Sequence[str]) -> str:
    if (command := read_config(folder).get("command")) not in commands:
        raise InputError(
            f"{folder} holds a run of {command}. Name a folder of {' or '.join(commands)}."
        )
    return str(command)


def part_folder(folder: Path, number: int) -> Path:
    return folder / "parts" / str(number)


def locate(folder: Path, run: int) -> tuple[Path, int]:
    """Where a run's model lies, and its place there. A sweep in parts has a folder for each."""
    if not (record := read_config(folder))["config"].get("divided"):
        return folder, run
    runs = read_result(folder, [record["command"]])["runs"]
    if not 0 <= run < len(runs):
        raise InputError(f"{folder} has no run {run}. Choose from 0 to {len(runs) - 1}.")
    return part_folder(folder, int(runs[run]["part"])), runs[run]["run_in_part"]


class RunFolder:
    """A locked folder that is empty or holds the same configuration.

    The ``growing`` settings may differ. The caller checks those, and says in ``growth`` how the
    folder came to its present values. ``begin`` records both.
    """

    def __init__(
        self, path: Path, command: str, config: dict[str, Any], growing: Collection[str] = ()
    ) -> None:
        self.path, self._command, self.trackers = path, command, list[Tracker]()
        self._dry_run, self._log = config.get("dry_run"), config.get("log", ())
        config = {name: value for name, value in config.items() if name not in NOT_CONFIGURATION}
        self._record: dict[str, Any] = {"command": command, "config": plain(config)}
        self.stored = read_config(path) if (path / CONFIG).exists() else None
        self._grown = {name: self._record["config"][name] for name in growing}
        self.growth: list[dict[str, Any]] = (self.stored or {}).get("growth", [])
        heir = self.stored is None and (path / INHERITED).exists()
        self.inherited: dict[str, Any] = json.loads((path / INHERITED).read_bytes()) if heir else {}
        self._resolved: dict[str, Any] = dict((self.stored or self.inherited).get("resolved", {}))
        if self.stored is None:
            if any(
                p.name not in (_LOCK, INHERITED) and p.suffix != PARTIAL for p in path.iterdir()
            ):
                raise InputError(f"{path} holds other files and no run. Give `out` a new folder.")
            return
        theirs = {"command": self.stored.get("command"), **self.stored["config"]}
        for name, value in {"command": command, **plain(config)}.items():
            if name not in growing and not self._same_setting(name, theirs, value):
                raise self.refusal(name, value)

    def refusal(self, name: str, value: Any, reason: str = "") -> InputError:
        """The error for a setting that differs from the stored one."""
        assert self.stored is not None
        theirs = {"command": self.stored.get("command"), **self.stored["config"]}
        return InputError(
            f"{self.path} holds a run with another configuration: its {name} is "
            f"{theirs.get(name)!r}, not {plain(value)!r}. {reason}Give `out` a new folder."
        )

    def _same_setting(self, name: str, theirs: Mapping[str, Any], value: Any) -> bool:
        if name in self._resolved:
            return value in (theirs.get(name), self._resolved[name])
        old = ADDED_SETTINGS.get(name, (None, ONCE_FIXED.get(self._command, {}).get(name)))
        return theirs.get(name) == value or (value in old and theirs.get(name, value) in old)

    def resolve(self, name: str, default: Value, released: Value | None = None) -> Value:
        """The value of a setting whose default depends on the device or on the release.

        Call it before ``begin``, which records the value. A setting that is given stays as it is.
        One that is left unset is ``default`` in a new folder, and in a stored one what it was.
        In a folder that has no record of it, that is ``released``, or else the last value in
        ``ADDED_SETTINGS``.
        """
        if (given := self._record["config"].get(name)) not in UNSET:
            self._resolved.setdefault(name, given)
        elif self.stored is not None or self.inherited.get("predates"):
            default = ADDED_SETTINGS.get(name, [default])[-1] if released is None else released
        return cast(Value, self._resolved.setdefault(name, default))

    def begin(
        self,
        digest: str,
        packages: Sequence[str] = (),
        demand: Demand | None = None,
        fingerprints: Mapping[str, Fingerprint | None] | None = None,
    ) -> None:
        """Record the job, once all its input has been accepted. A dry run ends here.

        ``fingerprints`` are those of input that is known by a name, such as the user's ``task`` or
        ``network``. A folder from before one was recorded cannot be checked against it.
        """
        given = plain({k: v for k, v in (fingerprints or {}).items() if v is not None})
        for name, stored in (self.stored or {}).get("fingerprints", {}).items():
            if not same_fingerprint(stored, given.get(name)):
                raise InputError(
                    f"{self.path} holds a run with another {name}: its code or its files have "
                    "changed. Give `out` a new folder."
                )
        if self._dry_run:
            raise Rehearsed(digest, demand or Demand())
        if self.stored is None:
            versions = versions_of((*_PACKAGES, *packages))
            record = {"format_version": FORMAT_VERSION, **self._record}
            record |= {"resolved": plain(self._resolved)}
            record |= {"data_digest": digest, "fingerprints": given, "versions": versions}
        elif self.stored.get("data_digest") != digest:
            raise InputError(f"{self.path} holds a run on other data. Give `out` a new folder.")
        else:
            record = self.stored | {"config": self.stored["config"] | self._grown}
        if self.growth:
            record["growth"] = plain(self.growth)
        if record != self.stored:
            write_json(self.path / CONFIG, record)
        (self.path / INHERITED).unlink(missing_ok=True)
        for name in dict.fromkeys(self._log):
            self.trackers.append(TRACKERS[name](self.path, self._record["config"]))

    def end(self, finished: bool) -> None:
        for tracker in self.trackers:
            tracker.close(read_result(self.path, [self._command]) if finished else None)


@contextmanager
def open_folder(
    out: Path | None, command: str, config: dict[str, Any], growing: Collection[str] = ()
) -> Iterator[RunFolder]:
    """Lock a run folder. If the job is refused before it begins, no trace of it is left."""
    created = out is None or not out.exists()
    path = new_folder(command) if out is None else out
    lock = filelock.FileLock(path / _LOCK, blocking=False)
    try:
        path.mkdir(parents=True, exist_ok=True)
        # Refuse someone else's folder before the lock touches it.
        RunFolder(path, command, config, growing)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"Another job is writing to {path}. Wait, or give another `out`."
        ) from None
    except OSError as error:
        raise InputError(
            f"{path} cannot be a run folder ({error.strerror}). Give another `out`."
        ) from error
    try:
        folder, finished = RunFolder(path, command, config, growing), False
        try:
            yield folder
            finished = True
        finally:
            folder.end(finished)
    finally:
        lock.release()
        if not (path / CONFIG).exists():
            (path / _LOCK).unlink(missing_ok=True)
            if created and not any(path.iterdir()):
                path.rmdir()
                if out is None and not any(path.parent.iterdir()):
                    path.parent.rmdir()
