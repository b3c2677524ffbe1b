import sys

import pytest

from fmrl_jax.runs.progress import progress_bar


@pytest.mark.parametrize("terminal", [False, True])
def test_only_a_terminal_gets_frames_even_if_colour_is_forced(terminal, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")  # As in a notebook's %%bash cell.
    monkeypatch.setenv("TERM", "xterm-color")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with progress_bar("Counting") as update:
        update(0.5)
    shown = capsys.readouterr().err
    assert "100%" in shown
    assert (shown.count("Counting") > 1, "\x1b" in shown) == (terminal, terminal)
