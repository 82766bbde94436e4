"""Terminal output: the console, warnings and the progress bar."""

import re
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskProgressColumn, TimeRemainingColumn

# Set by the command line, whose users pass flags where Python callers pass keyword arguments.
IS_COMMAND_LINE = ContextVar("IS_COMMAND_LINE", default=False)

_KEYWORD_ARGUMENT = re.compile(r'`(?P<name>[a-z][a-z0-9_]*)="?(?P<value>[^`"]*)"?`')
_IRREGULAR_FLAGS = {"models": "--model", "options": "--set"}


def create_console(*, stderr: bool = False, quiet: bool = False) -> Console:
    """Return a console that prints text literally, so that a name such as `[b]` or `:pizza:` is not markup."""
    return Console(stderr=stderr, quiet=quiet, markup=False, highlight=False, emoji=False)


def adapt_to_interface(message: str) -> str:
    """Return `message` with its keyword arguments spelled as flags, if the caller is the command line.

    Library messages refer to a parameter as `plate_diameter_mm=` or `renderer="raycast"`, in backticks. The command
    line shows those as `--plate-diameter-mm` and `--renderer raycast`.
    """

    def format_flag(match: re.Match[str]) -> str:
        flag = _IRREGULAR_FLAGS.get(match["name"], f"--{match['name'].replace('_', '-')}")
        return f"`{flag}`" if match["value"] in ("", "True") else f"`{flag} {match['value']}`"

    return _KEYWORD_ARGUMENT.sub(format_flag, message) if IS_COMMAND_LINE.get() else message


def print_warning(console: Console, warning: str) -> None:
    """Print `warning` without line wrapping, so that a path in it can be copied."""
    console.print(f"Warning: {adapt_to_interface(warning)}", soft_wrap=True)


def create_progress_bar(console: Console, *, show_percentage: bool = False, transient: bool = False) -> Progress:
    """Return a progress bar with a title, a count (or a percentage) and the remaining time."""
    return Progress(
        "{task.description:<10}",
        BarColumn(),
        TaskProgressColumn() if show_percentage else MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        transient=transient,
        disable=transient and not console.is_terminal,
        # Job durations vary by orders of magnitude, so a short averaging window gives an erratic estimate.
        speed_estimate_period=3600,
        refresh_per_second=2,
    )


def track_progress[Element](
    elements: Iterable[Element], title: str, total: int, console: Console, *, transient: bool = False
) -> Iterator[Element]:
    """Yield the `total` `elements` under a progress bar. A `transient` bar is erased when it finishes."""
    with create_progress_bar(console, transient=transient) as progress_bar:
        task_id = progress_bar.add_task(title, total=total)
        for element in elements:
            yield element
            progress_bar.advance(task_id)
