"""A seeded trial that mixes faults at random on simulated plants, against the service's logic.

It exits with 1 if over 1 estimate in 10,000 is `good` and off by more than the target's standard
deviation, if a sensor is not `good` again within 60 lab results of its last fault, if fewer than
half of all rows get a `good` estimate, or if a sensor crashes.
"""

import argparse
import logging
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.faults.mixed.faults import FAULTS
from tests.faults.mixed.printouts import plant_line, summary, timeline
from tests.faults.mixed.trial import failures, mark, play, try_plant


def fault_names(text):
    names = [name for name in text.split(",") if name != "none"]
    if unknown := set(names) - set(FAULTS):
        raise argparse.ArgumentTypeError(f"there is no fault {min(unknown)!r}")
    return names


def main():
    parser = argparse.ArgumentParser("python -m tests.faults.mixed", description=__doc__)
    parser.add_argument("--plants", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first plant's seed")
    parser.add_argument("--jobs", type=int, default=2, help="processes to run at once")
    parser.add_argument(
        "--only", type=fault_names, metavar="FAULT,...", help=f"none, or: {', '.join(FAULTS)}"
    )
    parser.add_argument("--show", type=int, metavar="SEED", help="print one plant's timeline")
    options = parser.parse_args()
    if options.show is not None:
        run = play(options.show, options.only, follow_labs=True)
        marks = [mark(run)]
        print(*timeline(run), plant_line(marks[0]), sep="\n")
    else:
        seeds, marks = range(options.first, options.first + options.plants), []
        with ProcessPoolExecutor(options.jobs, initializer=logging.disable) as pool:
            for each in pool.map(partial(try_plant, only=options.only), seeds):
                print(plant_line(each), file=sys.stderr, flush=True)
                marks.append(each)
        print(*summary(marks), sep="\n")
    found = failures(marks)
    print("", *[f"FAILED: {text}" for text in found] or ["Passed."], sep="\n")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
