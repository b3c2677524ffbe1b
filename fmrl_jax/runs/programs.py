"""The compiled programs of a learner. Each takes a batch of runs that lies on a grid of devices."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jaxtyping import PyTree

from fmrl_jax.backend.compiling import BRIEF
from fmrl_jax.backend.devices import on_cpu
from fmrl_jax.backend.manual import shard_map
from fmrl_jax.backend.precision import network_precision
from fmrl_jax.capabilities import follows, still_describes
from fmrl_jax.interfaces import Hparams, Info, Learner, State
from fmrl_jax.runs.hparams import check_hparams
from fmrl_jax.runs.protocols import HasMemberAxes, MayBeBrief, Phase, SplitsBatches, Validates
from fmrl_jax.runs.sharding import (
    BY_MEMBER,
    BY_RUN,
    SHARED,
    count_members,
    own_members,
    state_specs,
)

BLOCK_STEPS = 8
"""So many equal steps of one phase each are started together, to spare the host's time."""
_RUN_ONCE: Any = {**BRIEF, "xla_backend_optimization_level": 0}

Step = Callable[[State, Hparams, PyTree], tuple[State, Info]]
Arguments = tuple[State, Hparams, PyTree]
"""The states and hparams of a batch of runs, and the data that they share, all on the grid."""


def programs_of(learner: Learner) -> "Programs":
    """Equal learners, if hashable, share their programs."""
    make: Any = _shared_programs if isinstance(learner, Hashable) else Programs
    return make(learner, on_cpu())


class Programs:
    """Starts, resumes and advances runs.

    A CPU takes a chunk of any length with one program. An accelerator would wait for the host at
    each turn of a loop whose count is data. So there the length is compiled in, and a step whose
    work varies is divided by ``HasPhases``, whose phases the host starts in turn
    without waiting for them.
    """

    def __init__(self, learner: Any, cpu: bool) -> None:
        self.learner, self._cpu = learner, cpu
        self.specs = state_specs(learner.member_axes if follows(learner, HasMemberAxes) else None)
        self.info_spec = BY_RUN if self.specs == BY_RUN else BY_MEMBER
        # So that it is traced once for its shapes and for the loop.
        self._step = jax.jit(learner.step)
        self._start_shapes = jax.jit(self._start).eval_shape
        self._programs: dict[Hashable, Any] = {}

    def members(self, hparams: Hparams, data: PyTree) -> int:
        """Among how many devices one run can be shared. ``hparams`` have the runs first."""
        if follows(self.learner, SplitsBatches) and self.learner.batch_parts:
            return self.learner.batch_parts
        if self.specs == BY_RUN:
            return 1
        state = self._start_shapes(np.uint32(0), select_run(hparams, 0), data)
        return count_members(state, self.specs)

    def initialise(self, mesh: Mesh) -> Any:
        """The program from seeds, hparams and data to states. Each device makes only its own."""

        def initialise(seed: jax.Array, hparams: Hparams, data: PyTree) -> State:
            return own_members(self._start(seed, hparams, data), self.specs)

        # A run is made with all its members, so runs that share them out take turns.
        in_turn = self.specs != BY_RUN and mesh.devices.shape[1] > 1
        return self._program(
            "initialise",
            mesh,
            _over_runs(initialise, in_turn=in_turn),
            (BY_RUN, BY_RUN, SHARED),
            self.specs,
            compiler_options=_RUN_ONCE,
        )

    def resume(self, mesh: Mesh, arguments: Arguments) -> State:
        """What the learner's ``resume`` makes of states from a checkpoint."""
        resume, inputs = _over_runs(self.learner.resume), (self.specs, BY_RUN, SHARED)
        program = self._program("resume", mesh, resume, inputs, self.specs, donate_argnums=0)
        return program(*arguments)

    def advance(self, mesh: Mesh, arguments: Arguments, steps: range) -> tuple[State, Info, Info]:
        """The states after these steps, the mean of the steps' info, and that of the validation."""
        if self._cpu:
            return self._chunk(mesh, None)(*arguments, _count(mesh, len(steps)))
        if not self.has_phases(arguments[2]):
            return self._chunk(mesh, len(steps))(*arguments)
        (state, *shared), count = arguments, _count(mesh, len(steps))
        means = self._zero_info(mesh, arguments)
        for phase, repeats in self._schedule(steps, arguments[2]):
            state, means = self._phase(mesh, phase, repeats)((state, means), *shared, count)
        state, checks = self._validation(mesh)(state, *shared)
        return state, means, checks

    def device_bytes(self, mesh: Mesh, arguments: Arguments, steps: int, chunk: int) -> int:
        """The most that training takes on one device beside its data, by the compiler's count."""
        count, (state, *shared) = _count(mesh, chunk), arguments
        if self._cpu:
            lowered = [self._chunk(mesh, None).lower(*arguments, count)]
        elif not self.has_phases(arguments[2]):
            lowered = [self._chunk(mesh, chunk).lower(*arguments)]
        else:
            carry = state, self._zero_info(mesh, arguments)
            phases = {phase for phase, _ in self._schedule(range(steps), arguments[2])}
            lowered = [self._phase(mesh, one, 1).lower(carry, *shared, count) for one in phases]
        sizes = [one.compile().memory_analysis() for one in lowered]
        return max(one.temp_size_in_bytes + one.output_size_in_bytes for one in sizes)

    def has_phases(self, data: PyTree) -> bool:
        """Whether the learner divides its steps, and no subclass has changed them since."""
        described = still_describes(self.learner, "phases", "step")
        return described and bool(self.learner.phases(0, data))

    def _start(self, seed: jax.Array, hparams: Hparams, data: PyTree) -> State:
        return jax.tree.map(_typed, self.learner.init(jax.random.key(seed), hparams, data))

    def _schedule(self, steps: range, data: PyTree) -> Iterator[tuple[Phase, int]]:
        """The phases to start in turn, each with its repeats."""
        for phases, equal in groupby(self.learner.phases(step, data) for step in steps):
            count = sum(1 for _ in equal)
            blocks, singles = divmod(count, BLOCK_STEPS) if len(phases) == 1 else (0, count)
            yield from [(phase, BLOCK_STEPS) for phase in phases] * blocks
            yield from [(phase, 1) for phase in phases] * singles

    def _chunk(self, mesh: Mesh, length: int | None) -> Any:
        """Whole steps and then the validation. Without a length, it takes one as an argument."""

        def chunk(state: State, hparams: Hparams, data: PyTree, count: Any = length) -> Any:
            traced = self._step.trace(state, hparams, data)
            check_hparams(self.learner, traced, state, hparams, data)
            zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape), traced.out_info[1])
            state, means = _repeat(self._step, count, (state, zeros), hparams, data, count)
            state, checks = self._validate(state, hparams, data)
            return state, means, checks

        inputs = (self.specs, BY_RUN, SHARED) + (SHARED,) * (length is None)
        outputs = self.specs, self.info_spec, self.info_spec
        brief = self._cpu and follows(self.learner, MayBeBrief) and self.learner.brief
        options = {"donate_argnums": 0, "compiler_options": BRIEF if brief else None}
        return self._program(length, mesh, _over_runs(chunk), inputs, outputs, **options)

    def _phase(self, mesh: Mesh, phase: Phase, repeats: int) -> Any:
        if ((phase, repeats), mesh) in self._programs:  # This runs for each step.
            return self._programs[(phase, repeats), mesh]
        carry, repeated = (self.specs, self.info_spec), partial(_repeat, phase.run, repeats)
        inputs = carry, BY_RUN, SHARED, SHARED
        mapped = _over_runs(repeated, name="phase")
        return self._program((phase, repeats), mesh, mapped, inputs, carry, donate_argnums=0)

    def _zero_info(self, mesh: Mesh, arguments: Arguments) -> Info:
        """Tracing whole steps gives the names of their info, and checks the hparams."""
        shapes = self._chunk(mesh, 1).eval_shape(*arguments)[1]
        zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        return jax.device_put(zeros, NamedSharding(mesh, self.info_spec))

    def _validation(self, mesh: Mesh) -> Any:
        inputs, outputs = (self.specs, BY_RUN, SHARED), (self.specs, self.info_spec)
        validate = _over_runs(self._validate)
        return self._program("validate", mesh, validate, inputs, outputs, donate_argnums=0)

    def _validate(self, state: State, hparams: Hparams, data: PyTree) -> tuple[State, Info]:
        if follows(self.learner, Validates):
            return self.learner.validate(state, hparams, data)
        return state, {}

    def _program(self, name: Hashable, mesh: Mesh, *definition: Any, **options: Any) -> Any:
        """That of ``_sharded``, which is made once under each name."""
        if (name, mesh) not in self._programs:
            self._programs[name, mesh] = _sharded(mesh, *definition, **options)
        return self._programs[name, mesh]


_shared_programs = lru_cache(maxsize=16)(Programs)


def select_run(batch: PyTree, index: int) -> PyTree:
    """One run's part of a tree whose leaves have the runs first."""
    return jax.tree.map(lambda leaf: leaf[index], batch)


def _sharded(mesh: Mesh, function: Any, inputs: Any, outputs: Any, **options: Any) -> Any:
    """The compiled function of each device's share of its arguments."""
    specs = {"in_specs": inputs, "out_specs": outputs}
    sharded = shard_map(network_precision(function), mesh=mesh, **specs)
    return jax.jit(sharded, **options)


def _repeat(
    step: Step,
    repeats: int | jax.Array,
    carry: tuple[State, Info],
    hparams: Hparams,
    data: PyTree,
    count: int | jax.Array,
) -> tuple[State, Info]:
    """Repeat a step, and add its info to means over ``count`` steps."""

    def body(_: jax.Array, carry: tuple[State, Info]) -> tuple[State, Info]:
        (state, info), means = step(carry[0], hparams, data), carry[1]
        return state, {**means, **{name: means[name] + x / count for name, x in info.items()}}

    return jax.lax.fori_loop(0, repeats, body, carry)


def _count(mesh: Mesh, steps: int) -> jax.Array:
    return jax.device_put(np.int32(steps), NamedSharding(mesh, SHARED))


def _typed(leaf: Any) -> jax.Array:
    """A Python number's weak type would change in the first chunk, and the second compile anew."""
    leaf = jnp.asarray(leaf)
    return leaf.astype(leaf.dtype) if jax.typeof(leaf).weak_type else leaf


def _over_runs(
    function: Callable[..., Any], *, in_turn: bool = False, name: str | None = None
) -> Callable[..., Any]:
    """``vmap`` over the first two arguments. A lone run compiles and runs faster without it."""

    def mapped(first: Any, hparams: Hparams, *shared: Any) -> Any:
        def one(run: Sequence[Any]) -> Any:
            return function(*run, *shared)

        runs = first, hparams
        if len(jax.tree.leaves(first)[0]) == 1:
            return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], one(select_run(runs, 0)))
        return jax.lax.map(one, runs) if in_turn else jax.vmap(one)(runs)

    mapped.__name__ = name or function.__name__
    return mapped
