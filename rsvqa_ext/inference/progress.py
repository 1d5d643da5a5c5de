"""Progress and notices, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

Advance = Callable[[int, int], None]  # (done, total)

SILENCE = 30  # seconds after which a log, which shows no bar, gets a line


class Reporter:
    """Prints lines as plain text, and draws bars where standard error is a terminal."""

    def __init__(self, quiet: bool = False) -> None:
        self.console = Console(
            stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True
        )
        self._recorded: list[str] | None = None
        self._last_said = time.monotonic()

    def say(self, line: str) -> None:
        """Print a line, above the bar if there is one."""
        self.console.print(line)
        self._last_said = time.monotonic()

    def note(self, *notes: str) -> None:
        """Print what the user should know, each thing once."""
        for note in dict.fromkeys(notes):
            self.say(f"Note: {note}")
            if self._recorded is not None:
                self._recorded.append(note)

    @contextmanager
    def recording(self) -> Iterator[list[str]]:
        """A list that gathers the block's notes, printed or not."""
        self._recorded = []
        try:
            yield self._recorded
        finally:
            self._recorded = None

    @contextmanager
    def bar(self, label: str) -> Iterator[Advance]:
        """A bar with the time left, which goes away when the work is done."""
        columns = TextColumn(label), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
        hidden = self.console.quiet or not self.console.is_terminal
        with Progress(
            *columns,
            console=self.console,
            transient=True,
            disable=hidden,
            refresh_per_second=4,
            redirect_stdout=False,
        ) as progress:
            task = progress.add_task(label, total=None)
            self._last_said = time.monotonic()

            def advance(done: int, total: int) -> None:
                progress.update(task, completed=done, total=total)
                if hidden and time.monotonic() - self._last_said >= SILENCE:
                    self.say(f"{label}: {done:,} of {total:,}")

            yield advance
