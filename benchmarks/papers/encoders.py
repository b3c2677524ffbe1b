"""For Figure 6.6 (Benechehab 2026): how often a reward ranks a right completion above a wrong one.

Completions of medium Countdown are made from templates. The wrong one has the right numbers.
"""

import itertools
import random
from typing import Any

import numpy as np

from benchmarks.tables import show as show
from fmrl_jax.data.arithmetic import solves
from fmrl_jax.data.countdown import countdown
from fmrl_jax.data.files.examples import Example
from fmrl_jax.rewards import text_reward

ENCODERS = ("sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base")
PROBLEMS, FITTED = 100, 300
THOUGHTS = (
    "I need {target}. Let me try {equation}.",
    "After some trials, {equation} looks promising.",
    "To reach {target}, combine the numbers step by step.",
    "First pair two of them, then use the third.",
)


def _equations(numbers: tuple[int, ...]) -> list[str]:
    return [
        form.format(*order, *signs)
        for order in itertools.permutations(numbers)
        for signs in itertools.product("+-*", repeat=2)
        for form in ("({0} {3} {1}) {4} {2}", "{0} {3} ({1} {4} {2})")
    ]


def run() -> dict[str, Any]:
    draw, problems = random.Random(0), countdown("medium", 0)

    def written(one: Example, equation: str) -> str:
        thought = draw.choice(THOUGHTS).format(target=one.target, equation=equation)
        return f"<think>{thought}</think><answer>{equation}</answer>"

    texts: dict[str, list[str]] = {name: [] for name in ("example", "same", "other", "wrong")}
    for one in problems[FITTED:]:
        others = [x for x in _equations(one.numbers) if x != one.answer]
        right = [x for x in others if solves(x, one.numbers, one.target)]
        if right and len(texts["example"]) < PROBLEMS:
            wrong = draw.choice([x for x in others if x not in right])
            for name, equation in zip(
                texts, (one.answer, one.answer, draw.choice(right), wrong), strict=True
            ):
                texts[name].append(written(one, equation))
    answers, rows = [written(one, one.answer) for one in problems[:FITTED]], []
    parts: Any = ("answer", "completion")
    for encoder, reads, learned in itertools.product(ENCODERS, parts, (True, False)):
        reward = text_reward(answers, encoder, reads=reads, learned=learned)
        found = reward(texts["same"] + texts["other"] + texts["wrong"], answer=texts["example"] * 3)
        same, other, wrongs = np.reshape(found, (3, -1))
        rows.append(
            {"encoder": encoder, "reads": reads, "reward": "learned" if learned else "identity"}
            | {
                "the_example's_equation": np.mean(same > wrongs),
                "another_solution": np.mean(other > wrongs),
            }
        )
    return {"rows": rows}
