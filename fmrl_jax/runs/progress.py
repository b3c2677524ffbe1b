"""Progress and notes for a person, always on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn


def console() -> Console:
    """A console that prints users' names as they are, not as markup."""
    # Jupyter sets FORCE_COLOR for a cell's programs, and rich would then animate into their pipes.
    terminal = None if Console(stderr=True).file.isatty() else False
    return Console(stderr=True, force_terminal=terminal, markup=False, highlight=False, emoji=False)


def say(text: str) -> None:
    console().print(text, soft_wrap=True)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[..., None]]:
    """Yields ``update(share, remark="")``. Away from a terminal, only the last state is printed."""
    with Progress(
        TextColumn("{task.description:<36}", markup=False),
        BarColumn(bar_width=16),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[remark]}", markup=False),
        console=console(),
        redirect_stdout=False,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task(title, total=1.0, remark="")
        yield lambda share, remark="": bar.update(task, completed=share, remark=remark)
        bar.update(task, completed=1.0)
