"""Running `softsensor` in this process."""

from click.testing import CliRunner

from softsensor.cli import main


def run(*arguments):
    """What a command that must succeed prints on stdout."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def refused(*arguments):
    """The one message of a command that must fail."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code != 0, result.output
    assert result.stderr.count("Error: ") == 1
    return result.stderr.partition("Error: ")[2]


def cells(output, first):
    """The rest of the printed table's row that starts with the given text."""
    line = next(line for line in output.splitlines() if line.startswith(f"{first}  "))
    return [cell.strip() for cell in line.removeprefix(first).split("  ") if cell.strip()]
