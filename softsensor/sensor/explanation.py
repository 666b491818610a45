"""One published estimate, taken apart."""

import numpy as np

from softsensor.arrays import Rows
from softsensor.errors import SoftSensorError
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.memory import Memory
from softsensor.sensor.records import Explanation, Fault, InputExplanation


def explain(memory: Memory, champion: Champion | None, time: float) -> Explanation:
    """The estimate of the last row at or before a time."""
    history = memory.history
    row = int(history.times.searchsorted(time, side="right")) - 1
    if row < 0:
        raise SoftSensorError("the sensor remembers no row at or before that time")
    at, used = history.times[row : row + 1], history.values[row].astype(float)
    typical = used if memory.profile is None else memory.profile.typical
    contributions = np.zeros(len(used))
    if champion is not None:
        rows = champion.rows_for(at[0], at[0])
        whole = champion.estimate(at, rows)
        for column in range(len(used)):
            values = rows.values.copy()
            values[:, column] = typical[column]
            contributions[column] = (whole - champion.estimate(at, Rows(rows.times, values)))[0]
    faults = map(Fault, history.faults[row].tolist())
    columns = (
        memory.settings.inputs,
        used.tolist(),
        faults,
        typical.tolist(),
        contributions.tolist(),
    )
    return Explanation(
        time=float(at[0]),
        averaged=bool(history.merged[row] > 1),
        model=champion.model.version if champion else 0,
        inputs=[InputExplanation(*fields) for fields in zip(*columns, strict=True)],
        last_lab=memory.ledger.last_known(float(at[0])),
    )
