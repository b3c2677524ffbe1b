import json

import pytest

from fmrl_jax import InputError
from fmrl_jax.data.arithmetic import solves
from fmrl_jax.data.countdown import DIFFICULTIES, countdown
from fmrl_jax.data.files.examples import examples_of, load_examples, marked_answer, split_examples

USER, ASSISTANT = {"role": "user", "content": "2 + 2?"}, {"role": "assistant", "content": "4"}


def test_every_usual_form_gives_the_same_example(tmp_path):
    forms = [
        {"prompt": "2 + 2?", "answer": "4"},
        {"Question": "2 + 2?", " RESPONSE ": 4},
        {"instruction": "2 + 2?", "input": "", "output": "4"},
        {"messages": [USER, ASSISTANT]},
        {"messages": [{"Role": "User", "Content": "2 + 2?"}], "answer": "4"},
        {"prompt": [USER], "completion": [ASSISTANT]},
    ]
    text = "\r\n\r\n".join(map(json.dumps, forms))
    (path := tmp_path / "a.jsonl").write_bytes(text.encode("utf-8-sig"))
    assert [(one.messages, one.answer) for one in load_examples(path)] == [((USER,), "4")] * 6


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ('{"prompt": "a"', "line 2, is not JSON"),
        ("[1]", "line 2, is no object"),
        ('{"prompt": "a", "label": "b"}', "lacks an answer; it has prompt, label"),
        (r'{"prompt": "a", "answer": "\ud83d"}', "half of a character"),
        ('{"answer": "b"}', "lacks a prompt"),
        ('{"messages": [{"role": "user"}]}', "no usable chat"),
        ('{"messages": "hello"}', "no usable chat"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, phrase):
    (path := tmp_path / "a.jsonl").write_text('{"prompt": "a", "answer": "b"}\n' + line)
    with pytest.raises(InputError, match=phrase):
        load_examples(path)


def test_all_of_a_prompt_is_kept_and_only_a_solved_countdown_is_one():
    record = {"system": "s", "question": "q", "context": "c", "answer": "0, 1", "choices": "ab"}
    (one,) = examples_of([record | {"nums": [2, 7], "target": 9}])
    assert [message["content"] for message in one.messages] == ["s", "q\n\nc"]
    assert (one.numbers, one.unread) == ((), ("choices",))
    assert examples_of([record | {"nums": [2, 7], "target": 9, "answer": "7+2"}])[0].target == 9


def test_no_prompt_is_both_trained_on_and_held_out():
    examples = examples_of({"prompt": f"q{n % 20}", "answer": n} for n in range(60))
    train, test = split_examples(examples, "x", 100, seed=0)
    assert (len(train), len(test)) == (48, 4)
    assert not {repr(one.messages) for one in train} & {repr(one.messages) for one, *_ in test}
    with pytest.raises(InputError, match="2 different prompts"):
        split_examples(examples[:2], "x", 100, seed=0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<answer>1</answer> or <answer> then <answer>\n2\n</answer> done", ("2", "tags")),
        (r"so \boxed{\frac{1}{2}}.", (r"\frac{1}{2}", "box")),
        ("48 / 2 = 24\n#### 24", ("24", "hashes")),
        (r"\boxed{\frac{\sqrt{3}}{2}}", (r"\frac{\sqrt{3}}{2}", "box")),
        ("#### Step 2\nParis", ("Paris", None)),
        ("Try:\n```python\nx = 1\n```\n", ("x = 1", "code")),
        ("", ("", None)),
    ],
)
def test_the_final_answer_is_found(text, expected):
    assert marked_answer(text) == expected


def test_the_checker_takes_exact_arithmetic_and_nothing_else():
    for right in ("8 / (3 - 8 / 3)", "8÷(3 - 8÷3) = 24.", " (8)/(3-8/3) "):
        assert solves(right, [3, 3, 8, 8], 24), right
    assert solves("3x8", [8, 3], 24)
    wrong = [
        "3 * 8",
        "8 / (3 - 8 / 3) = 25",
        "8 / (3 - 3) + 8",
        "8 ** 3 ** 8 ** 3",
        "3(8) + 3 - 8",
        "",
    ]
    wrong += [
        "len('3388')",
        "8 // (3 - 8 / 3)",
        "8.0 / (3 - 8 / 3)",
        "(" * 5000,
        "()",
        "-8 / (8 / 3 - 3)",
    ]
    assert not any(solves(text, [3, 3, 8, 8], 24) for text in wrong)


@pytest.mark.parametrize(
    "difficulty",
    [x if x == "easy" else pytest.param(x, marks=pytest.mark.long) for x in DIFFICULTIES],
)
def test_generated_problems_are_distinct_and_solved_by_their_answers(difficulty):
    problems = countdown(difficulty, seed=0)
    assert len({(one.numbers, one.target) for one in problems}) == len(problems) > 400
    assert {len(one.numbers) for one in problems} == {DIFFICULTIES[difficulty][0]}
    assert all(solves(one.answer, one.numbers, one.target) for one in problems)
