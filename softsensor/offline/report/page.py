"""The report: one HTML page, which needs nothing outside itself."""

from base64 import b64encode
from hashlib import sha256
from pathlib import Path

from softsensor.formats.atomic import replacing
from softsensor.models.metrics import r2, rmse
from softsensor.offline.assessment import number
from softsensor.offline.findings import decision_table, ranked_tags, tag_table
from softsensor.offline.report import Report

MOST_DECISIONS = 200


def render(report: Report) -> str:
    """The page's HTML. Its security policy lets only its own scripts run, and nothing load."""
    # Bokeh takes half a second to import, which a command that writes no page should not pay.
    from bokeh.resources import Resources
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from softsensor.offline.report import charts

    loader = PackageLoader(__package__, ".")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    pages.policies["json.dumps_kwargs"] = {}  # unsorted: Bokeh defines a part before it cites it
    bokeh = Resources("inline", minified=True, components=["bokeh"]).js_raw[0]
    found, scripts = report.assessment, [bokeh, loader.get_source(pages, "charts.js")[0]]
    return pages.get_template("page.html").render(
        report=report,
        assessment=found,
        rmse=number(rmse(found.actual, found.estimate)),
        r2=number(r2(found.actual, found.estimate), ".2f"),
        tags=tag_table(report.model),
        shares=[insight.importance for _, insight in ranked_tags(report.model)],
        decisions=decision_table(report.decisions[-MOST_DECISIONS:], report.zoned),
        charts=charts.describe(report),
        scripts=scripts,
        hashes=[b64encode(sha256(script.encode()).digest()).decode() for script in scripts],
    )


def write_report(path: Path, report: Report) -> None:
    with replacing(path) as file:
        file.write(render(report).encode(errors="replace"))
