"""The hot paths lower for CUDA and TPU. Nothing here runs on either."""

import jax
import pytest

from fmrl_jax.commands.bench.measuring import Updates
from fmrl_jax.commands.bench.workloads import CASES
from fmrl_jax.envs import lanes
from fmrl_jax.runs import programs, waves

BATCH = 6
PLATFORMS = ("cuda", "tpu")
pytestmark = [pytest.mark.slow, pytest.mark.cpu_only]


class Exported(Exception):
    """Ends the work at its compiled program, which it carries."""


def export_instead(program):
    def export(*arguments):
        raise Exported(jax.export.export(program, platforms=PLATFORMS)(*arguments))

    return export


def blank_states(runs, mesh, initialise=programs.Programs.initialise):
    """Zeros take less compiling than a learner's own start."""

    def zeros(*arguments):
        shapes = initialise(runs, mesh).eval_shape(*arguments)
        return jax.tree.map(lambda leaf: jax.numpy.zeros(leaf.shape, leaf.dtype), shapes)

    return zeros


def exported(name, monkeypatch):
    # The members take turns only on a CPU, and the accelerators' branch is the one to lower.
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    work = CASES[name].build(BATCH)
    if isinstance(work, Updates):
        chunk = programs.Programs._chunk
        monkeypatch.setattr(programs.Programs, "_chunk", lambda *x: export_instead(chunk(*x)))
        monkeypatch.setattr(programs.Programs, "initialise", blank_states)
        monkeypatch.setattr(programs.Programs, "has_phases", lambda *_: False)  # A whole step.
        monkeypatch.setattr(waves.Waves, "can_shrink", lambda *_: False)
    elif name in ("physics", "contacts"):
        monkeypatch.setattr(lanes, "_optimised", export_instead(lanes._optimised))
    else:
        return jax.export.export(jax.jit(work.function), platforms=PLATFORMS)(*work.arguments)
    with pytest.raises(Exported) as caught:
        work.run(1, 1, lambda steps: None)
    return caught.value.args[0]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.long] * (name in ("contacts", "many-runs")))
        for name in CASES
        if name != "bridge"
    ],
)
def test_a_hot_path_lowers_with_no_way_to_the_host(name, monkeypatch):
    program = exported(name, monkeypatch)
    shared = name in ("physics", "contacts", "ensemble", "multistep", "many-runs")
    assert program.nr_devices == (2 if shared else 1)
    text = program.mlir_module()
    for way in ("callback", "stablehlo.send", "stablehlo.recv", "infeed", "outfeed"):
        assert way not in text


def test_a_host_call_cannot_be_exported(monkeypatch):
    with pytest.raises((NotImplementedError, ValueError), match="callback"):
        exported("bridge", monkeypatch)
