"""The time and peak memory of reading a CSV file of a million rows, and of ten million."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from fmrl_jax.data.files.cells import connect
from fmrl_jax.errors import InputError

SIZES = (1_000_000, 10_000_000)
OBSERVATIONS, ACTIONS = 17, 6
# A process of its own, so that its peak is that of this file alone.
_READER = """
import json, resource, sys, time
from fmrl_jax.data import load_trajectories
began, used = time.perf_counter(), time.process_time()
transitions = load_trajectories(sys.argv[1]).num_transitions
times = {"seconds": time.perf_counter() - began, "cpu_seconds": time.process_time() - used}
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
peak /= 1e9 if sys.platform == "darwin" else 1e9 / 1024
print(json.dumps({"transitions": transitions, **times, "peak_gb": peak}))
"""


def write_table(path: Path, rows: int) -> None:
    """Random observations, actions and a reward, with all of a float64's digits."""
    names = [*(f"x{i}" for i in range(OBSERVATIONS)), *(f"act_{i}" for i in range(ACTIONS))]
    columns = ", ".join(f"2 * random() - 1 AS {name}" for name in (*names, "reward"))
    connect().sql(f"SELECT {columns} FROM range({rows})").write_csv(str(path))


def _measure(rows: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        write_table(path := Path(folder, "rows.csv"), rows)
        output = subprocess.check_output([sys.executable, "-c", _READER, path])
        return {"rows": rows, "file_gb": path.stat().st_size / 1e9, **json.loads(output)}


def run(*sizes: str) -> dict[str, Any]:
    if not all(map(str.isdecimal, sizes)):
        raise InputError("reading takes numbers of rows, such as 100000 1000000.")
    return {"sizes": [_measure(int(rows)) for rows in sizes or SIZES]}


def show(result: dict[str, Any]) -> str:
    line = (
        "{rows:>10,} rows, {file_gb:.2f} GB: {seconds:.1f} s, {cpu_seconds:.1f} s of CPU time, "
        "and a peak of {peak_gb:.2f} GB"
    )
    return "\n".join(line.format(**row) for row in result["sizes"])
