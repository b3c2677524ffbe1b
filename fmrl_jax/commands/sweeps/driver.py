"""Running a job as one, or as parts in a folder each, whichever its sweep calls for."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import cache, wraps
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, TypeVar, cast

from fmrl_jax.commands.sweeps.algorithms import ALGORITHM, with_algorithm
from fmrl_jax.commands.sweeps.growth import (
    Extent,
    Growth,
    describe_points,
    digest,
    hand_down,
    open_sweep,
)
from fmrl_jax.commands.sweeps.merging import merge_parts
from fmrl_jax.commands.sweeps.parts import (
    Part,
    Traced,
    added,
    divide,
    groups,
    owners,
    read_shard,
    shard_of,
)
from fmrl_jax.commands.sweeps.points import Point, as_terms, is_file, read_points
from fmrl_jax.commands.sweeps.rehearsal import Job, estimates, naming, rehearse
from fmrl_jax.commands.train.config import TrainConfig
from fmrl_jax.errors import InputError
from fmrl_jax.reports.numbers import counted, settings_text
from fmrl_jax.runs.files import plain
from fmrl_jax.runs.folder import (
    ADDED_SETTINGS,
    CONFIG,
    NOT_CONFIGURATION,
    ONCE_FIXED,
    RESULT,
    part_folder,
    read_config,
    read_result,
)
from fmrl_jax.runs.hosts import Hosts, meet
from fmrl_jax.runs.progress import say
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.runs.tracking import require_trackers
from fmrl_jax.settings import check_settings

_KNOWN_BY_DIGEST = ("sources", "test", "data", "demos", "file", "reward_fn", "done_fn")
Function = TypeVar("Function", bound=Callable[..., dict[str, Any]])


def sweeping(
    traced: Callable[[Any], Collection[str]], free: Collection[str] = ()
) -> Callable[[Function], Function]:
    """Gives a job, which knows only of its ``traced`` names, all the flags of ``SweepConfig``.

    The ``free`` names are no settings of the job: its folder resumes with any value of them.
    """

    def decorate(function: Function) -> Function:
        @wraps(function)
        def run(config: Any, *arguments: Any, **keywords: Any) -> dict[str, Any]:
            def job(config: Any) -> dict[str, Any]:
                return function(config, *arguments, **keywords)

            names = cache(lambda algorithm: traced(with_algorithm(config, algorithm)))
            return Sweep(
                function.__name__, job, config, lambda x: names(x.get(ALGORITHM)), free
            ).run()

        return cast(Function, run)

    return decorate


class Sweep:
    def __init__(
        self, command: str, job: Job, config: Any, traced: Traced, free: Collection[str]
    ) -> None:
        check_settings(config)
        _check_hosts(config)
        require_trackers(config.log)
        self.command, self.job, self.config, self.free = command, job, config, free
        self.out = None if config.out is None else Path(config.out)
        self.points: list[Point] = read_points(config)
        self.shard = read_shard(config.shard, len(self.points) * config.seeds)
        self.traced, self.groups = (
            traced,
            shard_of(groups(self.points, traced, config.seeds), *self.shard),
        )

    def run(self) -> dict[str, Any]:
        config = self.config
        if config.dry_run:
            return self._dry_run()
        with meet(config.coordinator, config.processes, config.process_id) as hosts:
            if len(set(hosts.exchange(digest([self._settings(), self.shard])))) > 1:
                raise InputError("The processes have different settings. Give all one command.")
            return self._follow(hosts) if hosts.index else self._lead(hosts)

    def _lead(self, hosts: Hosts) -> dict[str, Any]:
        """The first process holds the folder, deals out the parts and merges their results."""
        with Stopwatch() as stopwatch, ExitStack() as stack:
            try:
                if (ways := self._ways(hosts.count)) is not None:
                    growth, parts, identity = self._begin(stack, ways)
            except InputError as error:
                hosts.exchange({"refusal": str(error)})
                raise
            if ways is None:
                if hosts.count > 1:
                    say(f"{self.out} was begun by one process, so the first finishes it alone.")
                hosts.exchange({"owners": []})
                with hosts.together():
                    return self._as_one()
            assert self.out is not None
            done = [self._is_done(part, part_folder(self.out, k)) for k, part in enumerate(parts)]
            sizes = [len(part) * (not was) for part, was in zip(parts, done, strict=True)]
            taken = [-1 if x else y for x, y in zip(done, owners(sizes, hosts.count), strict=True)]
            hosts.exchange({"ways": ways, "owners": taken} | asdict(growth))
            with hosts.together():
                self._work(parts, taken, 0)
                hosts.wait_for_others()
                sweep = {"id": identity, "runs": len(self.points) * self.config.seeds}
                sweep |= {"shard": self.shard[0], "shards": self.shard[1]}
                whole = replace(self.config, out=self.out)
                return merge_parts(
                    self.command, whole, self.points, growth, parts, done, sweep, stopwatch
                )

    def _is_done(self, part: Part, folder: Path) -> bool:
        """Other values of the free names score a part again, and more steps train it on."""
        if not (folder / RESULT).exists():
            return False
        now, then = part.config(self.config, folder), read_result(folder, [self.command])["config"]
        same = all(getattr(now, name) in (None, then[name]) for name in self.free)
        return same and not (isinstance(now, TrainConfig) and (now.steps or 0) > then["steps"])

    def _ways(self, processes: int) -> int | None:
        """Into how many parts each group is divided, or None for a folder without parts."""
        if self.out is not None and (self.out / CONFIG).exists():
            if ways := read_config(self.out)["config"].get("divided"):
                return int(ways)
            return 1 if self._needs_parts() else None
        return processes if processes > 1 or self._needs_parts() else None

    def _needs_parts(self) -> bool:
        return self.config.shard is not None or bool(self.groups[0].static)

    def _as_one(self) -> dict[str, Any]:
        # The folder must know the values, and not where they were written down.
        filed = any(map(is_file, self.config.sweep))
        return self.job(replace(self.config, sweep=as_terms(self.points)) if filed else self.config)

    def _settings(self) -> dict[str, Any]:
        ignored = (*NOT_CONFIGURATION, *_KNOWN_BY_DIGEST, "out", "checkpoint_every", "shard")
        settings = {k: v for k, v in asdict(self.config).items() if k not in ignored}
        if "task" in settings:
            settings["task"] = Path(settings["task"]).name
        kind = type(self.config).__name__
        return {"kind": kind} | settings | {"sweep": describe_points(self.points)}

    def _parts(self, growth: Growth, ways: int) -> list[list[Part]]:
        """Those that each of the folder's commands added. A part keeps its runs for good."""
        return [
            divide(shard_of(added(self.points, self.traced, *pair), *self.shard), ways)
            for pair in pairwise([Extent([], 0, None), *growth.extents])
        ]

    def _begin(self, stack: ExitStack, ways: int) -> tuple[Growth, list[Part], str]:
        """How the folder has grown, its parts, and what the shards of one sweep have in common."""
        settings = {k: v for k, v in self._settings().items() if k not in self.free}
        own = settings | {"shard": self.shard if self.shard[1] > 1 else None, "divided": ways}
        folder, growth = stack.enter_context(open_sweep(self.config, self.command, own))
        first, *later = self._parts(growth, ways)
        self.out, parts = folder.path, list(chain(first, *later))
        say(f"Checking {counted(len(parts), 'part')}")
        digests = [one.digest for one in rehearse(self.job, self.config, parts, self.out)]
        # The folder records the data of its first parts, and each later one its own.
        for number in range(len(first), len(parts)):
            begun = ((path := part_folder(self.out, number)) / CONFIG).exists()
            if begun and read_config(path)["data_digest"] != digests[number]:
                raise InputError(f"{path} holds a run on other data. Give `out` a new folder.")
        folder.begin(digest(digests[: len(first)]))
        # Shards of one sweep may come from releases with and without an added setting.
        shared = {k: v for k, v in settings.items() if v not in ADDED_SETTINGS.get(k, ())}
        shared |= {k: v for k, v in ONCE_FIXED.get(self.command, {}).items() if settings[k] is None}
        if settings.get("physics") in ("auto", "mjx"):
            shared["physics"] = "mjx"  # The first release's shards have it in theirs.
        # Shards that grew in other ways have divided the runs in other ways.
        return growth, parts, digest([shared, self._file_names(), *folder.growth[:-1]])

    def _file_names(self) -> list[str]:
        named = plain([getattr(self.config, name, None) or () for name in _KNOWN_BY_DIGEST])
        return [Path(x).name for one in named for x in ([one] if isinstance(one, str) else one)]

    def _follow(self, hosts: Hosts) -> dict[str, Any]:
        if "refusal" in (told := hosts.exchange()[0]):
            raise InputError(told["refusal"])
        assert self.out is not None
        with hosts.together():
            if told["owners"]:
                if not (self.out / CONFIG).exists():
                    raise InputError(
                        f"{self.out} is not shared. Give --out a folder that all processes see."
                    )
                growth = Growth([Extent(**extent) for extent in told["extents"]])
                parts = list(chain(*self._parts(growth, told["ways"])))
                self._work(parts, told["owners"], hosts.index)
        return read_result(self.out, [self.command])

    def _work(self, parts: Sequence[Part], taken: Sequence[int], process: int) -> None:
        assert self.out is not None
        eldest: dict[Any, Path] = {}
        for number, (part, owner) in enumerate(zip(parts, taken, strict=True)):
            twin = eldest.setdefault(part.static, folder := part_folder(self.out, number))
            if owner == process:
                what = [counted(len(part), "run"), settings_text(dict(part.static))]
                say(f"Part {number}, of 0 to {len(parts) - 1}: {', '.join(filter(None, what))}")
                hand_down(self.out, folder, dict(part.static), twin)
                if self.free:  # If it is cut off, the earlier result must not mark it as done.
                    (folder / RESULT).unlink(missing_ok=True)
                with naming(part):
                    self.job(part.config(self.config, folder))

    def _dry_run(self) -> dict[str, Any]:
        with Stopwatch() as stopwatch:
            found = rehearse(self.job, self.config, self.groups, None)
            result = {"command": self.command, "config": asdict(self.config), "out": None}
            result |= estimates(self.config, self.groups, [one.demand for one in found])
            timing = stopwatch.timing() | {"resumed_steps": 0}
            return plain(result | {"baselines": {}, "notes": [], "warnings": [], "timing": timing})


def _check_hosts(config: Any) -> None:
    address, count, index = config.coordinator, config.processes, config.process_id
    if address is None:
        if (count, index) != (None, None):
            raise InputError("--processes and --process-id need --coordinator HOST:PORT. Add it.")
        return
    host, _, port = address.rpartition(":")
    if address != "auto" and not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"--coordinator is {address!r}. Give HOST:PORT of process 0, or auto.")
    if None not in (count, index) and index >= count:
        raise InputError(f"--process-id is {index}. Give a number from 0 to {count - 1}.")
    if config.out is None:
        raise InputError("Several processes need --out, a folder that all of them see. Add it.")
