"""The trial's summary, and one plant's timeline. A `*` marks a tag that acts on the target."""

from collections import Counter
from itertools import pairwise

import numpy as np

from tests.faults.mixed.faults import FAULTS
from tests.faults.mixed.trial import MOST_RESULTS, judged, total

WORST = 12


def _results(count):
    return f"{count:.0f}" if count <= MOST_RESULTS else f">{MOST_RESULTS}"


def _recoveries(marks):
    """The median and the longest."""
    counts = sorted(each.recovery for each in marks)
    return _results(counts[len(counts) // 2]), _results(counts[-1])


def plant_line(marks):
    return (
        f"seed {marks.seed}: {marks.wrong} wrong (worst {marks.worst:.3g} sd), "
        f"{marks.unknowable} unknowable, good again after {_results(marks.recovery)}, "
        f"{marks.good_rows / marks.rows:.0%} good, RMSE {marks.rmse:.2g} sd, {marks.seconds:.0f} s"
        + (f", CRASH: {marks.crash}" if marks.crash else "")
    )


def summary(marks):
    estimates, good, wrong = (total(marks, name) for name in ("estimates", "good", "wrong"))
    median, longest = _recoveries(marks)
    rmse = [each.rmse for each in marks]
    yield f"{len(marks)} simulated plants, {total(marks, 'seconds') / len(marks):.1f} s of CPU each"
    yield f"Estimates: {estimates}"
    yield f"Rows with a good estimate: {total(marks, 'good_rows') / total(marks, 'rows'):.1%}"
    yield (
        f"Good and off by over one sd: {wrong}, or {1e4 * wrong / max(estimates, 1):.2f} per "
        f"10,000 estimates and {1e4 * wrong / max(good, 1):.2f} per 10,000 good ones"
    )
    yield f"Likewise, but before any sensor could have known: {total(marks, 'unknowable')} more"
    yield f"Lab results until good again: median {median}, longest {longest}"
    yield f"RMSE in sd: median {np.nanmedian(rmse):.2f}, largest {np.nanmax(rmse):.3g}"
    yield f"Crashes: {sum(bool(each.crash) for each in marks)}"
    yield ""
    yield "A plant counts under each of its faults. `latest` counts a wrong estimate only under"
    yield "the fault that began last before it. `median` and `longest` are results until good."
    line = "{:18}{:>7}{:>7}{:>7}{:>7}{:>8}{:>8}{:>6}{:>8}".format
    yield line("fault", "plants", "good", "wrong", "latest", "median", "longest", "slow", "crashes")
    blamed = sum((each.blamed for each in marks), Counter())
    for kind in FAULTS:
        if own := [each for each in marks if any(fault.kind == kind for fault in each.faults)]:
            share = f"{total(own, 'good_rows') / total(own, 'rows'):.0%}"
            slow = sum(each.recovery > MOST_RESULTS for each in own)
            crashes, counts = sum(bool(each.crash) for each in own), _recoveries(own)
            yield line(
                kind, len(own), share, total(own, "wrong"), blamed[kind], *counts, slow, crashes
            )
    yield f"Wrong before any fault: {blamed['none']}"
    failing = [each for each in marks if each.crash or each.wrong or each.recovery > MOST_RESULTS]
    failing.sort(key=lambda each: (not each.crash, each.recovery <= MOST_RESULTS, -each.wrong))
    most_wrong = sorted(failing[WORST:], key=lambda each: -each.wrong)[: WORST // 2]
    for each in failing[:WORST] + most_wrong:
        yield f"\n{plant_line(each)}\n  {each.plant}"
        yield from (f"  {fault.kind}: {fault.detail}" for fault in each.faults)


def timeline(run):
    """A line for each lab result, about its own row and the rows until the next result."""
    plant, table = run.plant, judged(run)
    truth, reported = plant.in_lab_units()[0], plant.lab_values()[1]
    notes = [(plant.times.searchsorted(time, "right") - 1, text) for time, text in run.notes]
    for fault in run.faults:
        notes.append((fault.start, f"FAULT {fault.kind}: {fault.detail}"))
        notes += [(fault.end, f"END of {fault.kind}")] * (fault.end > fault.start)
    yield f"{plant}; sd {plant.sd:.3g}; results take {plant.lab_delay / plant.step:g} rows"
    line = "{:>3}{:>6}{:>11}{:>11}{:>11}{:>9}{:>3}{:>10}{:>6}{:>7}  {:10}{}".format
    yield "g/u/b counts good, uncertain and bad rows. `worst` is the largest good error, in sd."
    yield line(
        *("#", "row", "truth", "lab", "estimate", "±", "m", "g/u/b", "wrong", "worst"),
        *("ledger", "reasons"),
    )
    for number, (row, end) in enumerate(pairwise(plant.samples[plant.history_results :])):
        if row >= run.end:
            break
        result, part = plant.history_results + number, table[table.row.between(row, end - 1)]
        own, numbers = part[part.row == row].dropna(subset="estimate"), ("-", "-", "-")
        for first in own[:1].itertuples():
            half_width = (first.upper - first.lower) / 2
            numbers = f"{first.estimate:.5g}", f"{half_width:.2g}", f"{first.model:.0f}"
        reasons = Counter(reason for reasons in part.reasons for reason in reasons)
        yield line(
            *(number, row, f"{truth[row]:.5g}"),
            f"{reported[result]:.5g}" if plant.lab_sent[result] else "-",
            *numbers,
            "/".join(str((part.quality == word).sum()) for word in ("good", "uncertain", "bad")),
            part.wrong.sum() or (f"({part.unknowable.sum()})" if part.unknowable.any() else ""),
            f"{part.error[part.good].max():.2g}" if part.good.any() else "",
            ">".join(run.lab_states.get(plant.times[row], "-")) + " ",
            " ".join(f"{reason}({count})" for reason, count in reasons.most_common(4)),
        ).rstrip()
        yield from (f"{at:>9}  {text}" for at, text in sorted(notes) if row <= at < end)
