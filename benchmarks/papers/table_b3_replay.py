"""The cart-pole's replay rows of Table B.3 (Benechehab 2026), on our own agents' replay buffers."""

from typing import Any

from benchmarks.papers.table_b3 import compare_losses
from benchmarks.papers.table_b3 import show as show
from benchmarks.trained import cartpole_replay
from fmrl_jax.jobs import FitConfig

# Data, noise, the printed beta for h = 10, and the printed R² for h = 1 and h = 10.
PRINTED = (
    ("mixed-replay", 0.0, 0.75, 0.812, 0.931),
    ("mixed-replay", 0.01, 0.75, 0.541, 0.679),
    ("mixed-replay", 0.02, 0.75, 0.428, 0.457),
    ("full-replay", 0.0, 0.5, 0.705, 0.880),
    ("full-replay", 0.01, 0.1, 0.714, 0.683),
    ("full-replay", 0.02, 0.1, 0.530, 0.541),
)


def run() -> dict[str, Any]:
    rows = [
        compare_losses(name, FitConfig(), cartpole_replay(name, noise), noise, *printed)
        for name, noise, *printed in PRINTED
    ]
    return {"rows": rows}
