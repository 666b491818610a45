"""Break things around `softsensor serve`, and check that nothing is lost.

    python -m tests.faults.run [SCENARIO...] [--quick]

It prints a Markdown table, and fails if any line is not met. The plant is simulated, and the broker
is the embedded one. It needs Linux.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import click

from tests.faults.scenarios.findings import Finding

SCENARIOS = ("kills", "broker", "cluster", "promotion", "messages", "limits", "stops", "year")


def run(scenario: str, folder: Path, quick: bool) -> Iterator[Finding]:
    return import_module(f"tests.faults.scenarios.{scenario}").run(folder, quick)


@click.command(help=__doc__)
@click.argument("scenarios", nargs=-1, type=click.Choice(SCENARIOS))
@click.option("--quick", is_flag=True, help="Use the small sizes of the tests.")
def main(scenarios: tuple[str, ...], quick: bool) -> None:
    print("| Scenario | Check | Found | Met |\n" + "| --- " * 4 + "|")
    kept = []
    for scenario in scenarios or SCENARIOS:
        folder, met = Path(tempfile.mkdtemp(prefix=f"faults-{scenario}-")), True
        try:
            for finding in run(scenario, folder, quick):
                print(f"| {scenario} | {finding} |", flush=True)
                met &= finding.met
        except AssertionError as error:
            print(f"| {scenario} | {Finding('It runs to its end', str(error), False)} |")
            met = False
        if met:
            shutil.rmtree(folder)
        else:
            kept.append(str(folder))
    if kept:
        sys.exit(f"Not met. The logs and states are in {', '.join(kept)}")


if __name__ == "__main__":
    main()
