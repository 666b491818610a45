"""A sensor's estimates, judged: by a backtest, by held-out rows, or by what it published."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike

import pandas as pd

from softsensor.arrays import Rows
from softsensor.errors import SoftSensorError
from softsensor.formats.exports.estimates import estimates_frame, on_lines
from softsensor.offline.assessment import Assessment, compare
from softsensor.offline.findings import tag_frame
from softsensor.offline.report import Report
from softsensor.offline.report.page import render, write_report
from softsensor.offline.tables import as_path
from softsensor.sensor.engine import Engine
from softsensor.sensor.lifecycle.champion import Champion
from softsensor.sensor.records import Estimates, LabEntry


@dataclass(frozen=True, repr=False)
class Result:
    """How a sensor did. In a notebook, it shows itself as the report."""

    name: str
    report: Report
    lines: pd.Series | None = None  # on the index of the user's table: the time of each one's row

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """One for each row that was estimated."""
        report = self.report
        frame = estimates_frame(self.name, report.estimates, report.model.timed, report.zoned)
        if self.lines is None:
            return frame
        later = self.lines[self.lines >= report.estimates.times[0]]
        return on_lines(frame, report.estimates.times, later)

    @property
    def scores(self) -> pd.DataFrame:
        """The errors of the sensor and of each baseline, on the same lab results."""
        return self.report.assessment.scores()

    @property
    def tags(self) -> pd.DataFrame:
        """Each input's importance, gain, dead time and span, by the latest model.

        They are blank if the inputs add nothing, since the model has then only fitted noise.
        """
        frame = tag_frame(self.report.model)
        return frame if self.report.assessment.inputs_help else frame[:0].reindex(self.inputs)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The tags that were used, to give to another sensor as its `inputs`."""
        return self.report.model.settings.inputs

    @property
    def verdict(self) -> str:
        """Whether the sensor beats each baseline, and any reason to doubt that."""
        return "\n".join([*self.report.assessment.verdict(), *self.report.warnings])

    def to_html(self, path: str | PathLike[str]) -> None:
        """Write the report, as one page that works offline."""
        write_report(as_path(path), self.report)

    def __repr__(self) -> str:
        return f"{self.report.title}\n{self.report.summary}\n{self.verdict}"

    def _repr_html_(self) -> str:
        page, style = html.escape(render(self.report)), "width: 100%; height: 900px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def assess(
    engine: Engine,
    estimates: Estimates,
    rows: Rows,
    entries: Sequence[LabEntry],
    tolerances: Sequence[float] = (),
    learned_until: float | None = None,
) -> Assessment:
    """`compare`, with a sensor's period. Hits default to its tolerance, and twice that."""
    model, usual = champion_of(engine).model, engine.status().tolerance or 0.0
    usual = engine.settings.tolerance or float(f"{usual:.2g}")
    period = model.period if model.timed else None
    hits = tolerances or (usual, 2 * usual)
    return compare(estimates, rows, entries, period, hits, learned_until)


def champion_of(engine: Engine) -> Champion:
    if engine.champion is None:
        raise SoftSensorError("the sensor has no model yet: it is still collecting lab results")
    return engine.champion
