"""Text, tables and progress bars for a terminal. Nothing heavy is imported until it is used."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import click


def printable(text: str) -> str:
    """Text from a user's file, with nothing left in it that a terminal would act on."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def say(text: str = "") -> None:
    click.echo(printable(text))


def print_notes(notes: Iterable[str]) -> None:
    """What was found in a file, on stderr."""
    for note in notes:
        click.echo(printable(note), err=True)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], unbroken: bool = False
) -> None:
    """Columns of plain text. Lines are never wrapped in a pipe, nor is an `unbroken` first cell."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(Text(printable(name)), overflow="fold") for name in header)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.columns[0].no_wrap = unbroken
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    (console if (console := Console()).is_terminal else Console(width=10_000)).print(table)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[float], None]]:
    """A bar on stderr that goes when the work is done. Without a terminal, one line."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if not console.is_terminal:
        click.echo(printable(f"{description}..."), err=True)
        yield lambda share: None
        return
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
    ) as bar:
        task = bar.add_task(printable(description), total=1.0)
        yield lambda share: bar.update(task, completed=share)
