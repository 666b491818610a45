"""Time softsensor beside its peers, and print a Markdown table. Run it on an idle machine."""

import sys
from importlib import import_module

import click

GROUPS = ("estimators", "evaluators", "streaming", "files")


@click.command(help=__doc__)
@click.argument("groups", nargs=-1, type=click.Choice(GROUPS))
@click.option("--quick", is_flag=True, help="Use tiny sizes, only to see that it runs.")
def main(groups: tuple[str, ...], quick: bool) -> None:
    print("| Item | softsensor | Peer | Result | Goal | Met |\n" + "| --- " * 6 + "|")
    missed = False
    for group in groups or GROUPS:
        for line in import_module(f"benchmarks.{group}").measure(quick):
            print("|", " | ".join([*line[:-1], "yes" if line.met else "**no**"]), "|", flush=True)
            missed |= not line.met
    sys.exit(int(missed and not quick))


if __name__ == "__main__":
    main()
