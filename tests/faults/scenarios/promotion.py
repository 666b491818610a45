"""A challenger that was misled must lose, and one that has learned a real change must win."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from softsensor.demo.furnace import TAGS, TAP_ROWS
from softsensor.models.comparison import rms
from softsensor.sensor.records import Outcome
from softsensor.service.commands import Command, command
from softsensor.service.state.store import open_store
from tests.faults.scenarios.findings import Finding, errors_at
from tests.faults.scenarios.plant import furnace
from tests.faults.scenarios.rig import SENSOR, Rig

RECOVERED = 1.5
"""Times the error before the change."""


def run(folder: Path, quick: bool) -> Iterator[Finding]:
    yield from _corrupted(folder / "corrupted", quick)
    yield from _changed(folder / "changed", quick)


def _corrupted(folder: Path, quick: bool) -> Iterator[Finding]:
    """For a stretch, a tag that doesn't matter is overwritten by the interpolated lab results."""
    stretch, after = (200 if quick else 600) * TAP_ROWS, 22 * TAP_ROWS
    plant = furnace(stretch + after, quick)
    sampled, values = np.array([(lab.sampled, lab.value) for lab in plant.labs]).T
    echo = np.interp(plant.rows.times[:stretch], sampled, (values - values.mean()) / values.std())
    typical, spread = TAGS["cooling_water"]
    plant.rows.values[:stretch, list(TAGS).index("cooling_water")] = typical + spread * echo
    with Rig(folder, plant) as rig:
        rig.add(retrain={"every": "10000d", "window": f"{stretch // TAP_ROWS}h"})
        with rig.serve() as scorer:
            rig.play(scorer, stretch + after, step=stretch + after)
            before = scorer.retrainings()
            command(rig.config, SENSOR, Command("retrain"))
            scorer.until(lambda: scorer.retrainings() > before, "the retraining had ended")
        # Drift may have asked for a challenger before the command did.
        judged = [
            d for d in open_store(rig.config, SENSOR).decisions() if d.champion_rmse is not None
        ]
    yield Finding(
        "A challenger trained on a corrupted stretch is rejected",
        "; ".join(
            f"{d.outcome}, with RMSE {d.challenger_rmse:.3f} against {d.champion_rmse:.3f} on "
            f"{d.compared} later lab results"
            for d in judged
        ),
        all((d.outcome, d.champion) == (Outcome.REJECTED, 1) for d in judged)
        # If none were worse, the corruption would have tested nothing.
        and any(d.challenger_rmse > 1.1 * d.champion_rmse for d in judged),
    )


def _changed(folder: Path, quick: bool) -> Iterator[Finding]:
    """With another ore, a tag that did not matter comes to matter."""
    change, after = (40 * TAP_ROWS, 120 * TAP_ROWS) if quick else (100 * TAP_ROWS, 240 * TAP_ROWS)
    plant = furnace(change + after, quick, change)
    with Rig(folder, plant) as rig:
        rig.add()
        with rig.serve() as scorer:
            rig.play(scorer, change + after, step=(20 if quick else 4) * TAP_ROWS)
        changed = plant.rows.times[change]
        promotions = [
            decision
            for decision in open_store(rig.config, SENSOR).decisions()
            if decision.outcome is Outcome.PROMOTED and decision.time > changed
        ]
    hours = ", ".join(f"{(decision.time - changed) / 3600:.0f}" for decision in promotions)
    yield Finding(
        "After a real change, a new model is promoted",
        f"after {hours} hourly lab results" if promotions else "none was",
        bool(promotions),
    )
    errors, first = errors_at(plant.labs, rig.estimates[SENSOR]), change // TAP_ROWS
    before, during, end = map(rms, (errors[:first], errors[first : first + 30], errors[-40:]))
    old = plant.undisturbed(change + after).estimate[::TAP_ROWS] - [lab.value for lab in plant.labs]
    yield Finding(
        f"The error recovers, to within {RECOVERED} times what it was",
        f"RMSE {before:.3f} before, {during:.3f} just after, {end:.3f} at the end; "
        f"{rms(old[-40:]):.3f} at the end without retraining",
        end < RECOVERED * before < during,
    )
