"""A progress bar on a terminal's stderr. A pipe or a log gets nothing."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def progress(label: str, unit: str = "sessions") -> Iterator[Callable[[int, int], None]]:
    """Yield a function to call with how many are done, and of how many. The bar appears at its first call."""
    with ExitStack() as shown:
        updates: list[Callable[[int, int], None]] = []

        def advance(done: int, total: int) -> None:
            if total and sys.stderr.isatty():
                updates[:] = updates or [shown.enter_context(_bar(label, unit, total))]
                updates[0](done, total)

        yield advance


@contextmanager
def _bar(label: str, unit: str, total: int) -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (label, BarColumn(), MofNCompleteColumn(), unit, TimeRemainingColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done, total: bar.update(task, completed=done, total=total)
