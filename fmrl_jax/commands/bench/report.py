"""The verdict, the table and the page of ``bench``."""

import itertools
from statistics import geometric_mean
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from fmrl_jax.commands.bench.check.report import check_table
from fmrl_jax.reports import drawing
from fmrl_jax.reports.numbers import counted
from fmrl_jax.reports.page import Plot, render_page

COLUMNS = 4
_CELLS = {
    "compile_s": ("Compile", lambda x: f"{x:.1f} s"),
    "step_s": ("Step", lambda x: f"{1e3 * x:,.2f} ms"),
    "throughput": ("Per second", lambda x: f"{x:,.0f}"),
    "peak_memory_bytes": (
        "Memory",
        lambda x: f"{x / 1e6:,.1f} MB" if x >= 1e6 else f"{x / 1e3:.0f} kB",
    ),
    "fraction_of_peak": ("Of peak", lambda x: f"{x:.0%}"),
    "speedup": ("Speed-up", lambda x: f"{x:.2f}"),
}


def machine(hardware: dict[str, Any]) -> str:
    devices = counted(hardware["devices"], f"{hardware['device']} device")
    return f"{devices} with JAX {hardware['jax']}"


def bench_verdict(result: dict[str, Any]) -> str:
    def having(key: str) -> list[tuple[float, str]]:
        return [
            (value, f"{run['name']} at batch {run['hparams']['batch_size']:,}")
            for run in result["runs"]
            if (value := run["metrics"].get(key)) is not None
        ]

    sentences = []
    if speedups := having("speedup"):
        (least, slowest), (most, fastest) = min(speedups), max(speedups)
        mean = geometric_mean(value for value, _ in speedups)
        ends = f" on average, from {least:.2f} for {slowest} to {most:.2f} for {fastest}"
        sentences.append(
            f"This is {mean:.2f} times as fast as the saved result{ends * (len(speedups) > 1)}."
        )
    peak = f"{result['peak_gflops']:,.0f} GFLOP/s"
    sentences.append(f"On {result['data']['source']}, matrix products peak at {peak}.")
    if shares := having("fraction_of_peak"):
        share, nearest = max(shares)
        sentences.append(f"The nearest is {nearest}, with {share:.0%} of that.")
    return " ".join(sentences)


def score_table(result: dict[str, Any]) -> list[list[str]]:
    """A header, then each case at each batch size."""
    if result["config"]["check"]:
        return check_table(result)
    keys = [key for key in _CELLS if key in result["runs"][0]["metrics"]]
    return [["Case", "Batch", *(_CELLS[key][0] for key in keys)]] + [
        [
            run["name"],
            f"{run['hparams']['batch_size']:,}",
            *("n/a" if (x := run["metrics"][key]) is None else _CELLS[key][1](x) for key in keys),
        ]
        for run in result["runs"]
    ]


def bench_page(result: dict[str, Any]) -> str:
    with drawing.house_style():
        plot = _throughputs(result)
    # With an empty summary, no row is bold.
    return render_page(result | {"summary": []}, [plot], score_table(result))


def _throughputs(result: dict[str, Any]) -> Plot:
    cases, sizes = result["cases"], result["config"]["batch_sizes"]
    rows, columns = -(-len(cases) // COLUMNS), min(len(cases), COLUMNS)
    figure = Figure((drawing.WIDTH, 0.6 + 2.3 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False)
    for axes, name in itertools.zip_longest(grid.flat, cases):
        if name is None:
            axes.remove()
            continue
        found = [run["metrics"] for run in result["runs"] if run["name"] == name]
        axes.plot(sizes, [x["throughput"] for x in found], "o-", color=drawing.PALETTE[0], ms=4)
        saved = [x["throughput"] / (x.get("speedup") or float("nan")) for x in found]
        axes.plot(sizes, saved, marker="x", **drawing.GUIDE)
        drawing.log_axis(axes, "x")
        axes.set_xticks(sizes[:: -(-len(sizes) // 5)])
        axes.minorticks_off()
        axes.set(title=name, xlabel=f"Batch of {cases[name]['unit']}")
        axes.set_ylim(0, 1.08 * axes.dataLim.ymax)
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    figure.supylabel("Per second", fontsize="medium")
    caption = "Where a line still rises, a larger batch uses the device better."
    crosses = " Crosses are the saved result." * (result["config"]["against"] is not None)
    return Plot.of(figure, "Throughput by batch size", caption + crosses)
