"""Writes the two dashboards: python deploy/grafana/generate.py"""

from pathlib import Path

from grafana_foundation_sdk.builders import (
    common,
    dashboard,
    prometheus,
    stat,
    statetimeline,
    table,
    timeseries,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

FOLDER = Path(__file__).parent / "dashboards"
SOURCE = style.DataSourceRef(type_val="prometheus", uid="${datasource}")
ONE = '{sensor="$sensor"}'


def words(*states):
    """Shows the values 0, 1, ... as (text, colour)."""
    shown = {str(n): model.ValueMappingResult(*state) for n, state in enumerate(states)}
    return [model.ValueMap(shown)]


def levels(*steps, base="text"):
    """Colours a value by the highest (level, colour) that it has reached."""
    steps = [model.Threshold(None, base), *(model.Threshold(*step) for step in steps)]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps)


def settings(values):
    return [model.DynamicConfigValue(key, value) for key, value in values.items()]


def fixed(colour):
    return {"mode": "fixed", "fixedColor": colour}


QUALITY = words(("good", "green"), ("uncertain", "orange"), ("bad", "red"))
PLANT = words(("down", "blue"), ("running", "green"))
UP = words(("down", "red"), ("up", "green"))
ALARM = levels((1, "red"))
STEPS = style.LineInterpolation.STEP_AFTER


def panel(kind, title, description, queries, *, span, height, now=False):
    """`queries` maps each legend to its PromQL. With `now`, only current values are asked for."""
    built = kind.Panel().title(title).description(description).datasource(SOURCE)
    for n, (legend, expression) in enumerate(queries.items()):
        query = prometheus.Dataquery().ref_id(chr(ord("A") + n)).expr(expression)
        query = query.instant() if now else query.range()
        query = query.format(PromQueryFormat.TABLE) if kind is table else query
        built.with_target(query.legend_format(legend))
    return built.span(span).height(height)


def trend(title, description, queries, *, span=12, height=8):
    built = panel(timeseries, title, description, queries, span=span, height=height)
    legend = common.VizLegendOptions().show_legend(True).display_mode(style.LegendDisplayMode.LIST)
    return built.legend(legend).show_points(style.VisibilityMode.NEVER)


def alarm_trend(title, description, queries):
    line = common.GraphThresholdsStyleConfig().mode(style.GraphThresholdsStyleMode.DASHED)
    built = trend(title, description, queries).min(0).axis_soft_max(1.2)
    return built.thresholds(ALARM).thresholds_style(line)


def timeline(title, description, queries, states, *, span=12):
    built = panel(statetimeline, title, description, queries, span=span, height=8)
    # Under the default scheme, by thresholds, the timeline would not use the mapped words.
    built.color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC))
    return built.mappings(states).legend(common.VizLegendOptions().show_legend(False))


def figure(title, description, expression):
    built = panel(stat, title, description, {title: expression}, span=4, height=4, now=True)
    built.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return built.thresholds(levels()).graph_mode(style.BigValueGraphMode.NONE).no_value("none")


def listing(title, description, queries, *, height):
    """A table with a column for each query, joined on their labels."""
    built = panel(table, title, description, queries, span=24, height=height, now=True)
    names = {f"Value #{chr(ord('A') + n)}": name for n, name in enumerate(queries)}
    names = names if len(names) > 1 else {"Value": next(iter(queries))}
    columns = {"excludeByName": {"Time": True}, "renameByName": names}
    built.with_transformation(model.DataTransformerConfig("merge", options={}))
    built.with_transformation(model.DataTransformerConfig("organize", options=columns))
    url = "/d/softsensor-sensor?var-sensor=${__value.raw}&${datasource:queryparam}"
    link = {"title": "Open the sensor", "url": url + "&${__url_time_range}"}
    built.thresholds(levels()).cell_options(style.TableColorTextCellOptions())
    return built.override_by_name("sensor", settings({"links": [link]}))


def board(name, title, panels, *variables):
    others = dashboard.DashboardLink("Soft sensors").type(model.DashboardLinkType.DASHBOARDS)
    built = dashboard.Dashboard(title).uid(f"softsensor-{name}").tags(["softsensor"])
    built.link(others.tags(["softsensor"]).keep_time(True)).refresh("10s").time("now-1h", "now")
    built.tooltip(model.DashboardCursorSync.CROSSHAIR)
    source = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    built.variables([source, *variables])
    for number, each in enumerate(panels, 1):
        built.with_panel(each.id(number))
    return built.build()


def fleet():
    # A scorer that is gone exports nothing, and its sensors need attention most of all.
    known = "0 * max by (sensor) (last_over_time(softsensor_up[1d]))"
    firing = 'ALERTS{alertname=~"SoftSensor.*", alertstate="firing"}'
    ratio = "max by (sensor) (softsensor_error_rmse / softsensor_last_lab_rmse)"
    down = f"({known} unless on (sensor) softsensor_up == 1) + 1"
    columns = {
        "Alerts": (
            f"count by (sensor) ({firing}) or {down} or {known}",
            {"thresholds": ALARM.build()},
        ),
        "Scorer": (f"max by (sensor) (softsensor_up) or {known}", {"mappings": UP}),
        "Plant": ("max by (sensor) (softsensor_plant_running)", {"mappings": PLANT}),
        "Quality": ("max by (sensor) (softsensor_quality)", {"mappings": QUALITY}),
        "Estimate": ("max by (sensor) (softsensor_estimate)", {}),
        "Error against last lab": (ratio, {"thresholds": ALARM.build(), "decimals": 2}),
        "Worst drift": (
            "max by (sensor) (softsensor_drift_score)",
            {"thresholds": ALARM.build(), "decimals": 2},
        ),
        "Last lab age": ("max by (sensor) (softsensor_last_lab_age_seconds)", {"unit": "s"}),
        "Lag": ("max by (sensor) (softsensor_consumer_lag)", {}),
    }
    sensors = listing(
        "Sensors",
        "Those with alerts come first. Click a name to open the sensor.",
        {name: expression for name, (expression, _) in columns.items()},
        height=10,
    ).sort_by([common.TableSortByFieldState().display_name("Alerts").desc(True)])
    for name, (_, look) in columns.items():
        sensors.override_by_name(name, settings(look))
    nothing = 'label_replace(vector(0), "alertname", "none", "", "")'
    panels = [
        sensors,
        listing(
            "Firing alerts",
            "docs/reference/alerts.md says what to do about each.",
            {"Count": f"count by (alertname, severity, sensor, instance) ({firing})"
                      f" or ({nothing} unless on () {firing})"},
            height=7,
        ),
        timeline(
            "Quality",
            "A gap means that the scorer was down.",
            {"{{sensor}}": "max by (sensor) (softsensor_quality)"},
            QUALITY,
        ),
        alarm_trend(
            "Error against the last lab value",
            "Recent RMSE over that of just holding the last lab value. Below 1 the sensor helps.",
            {"{{sensor}}": ratio},
        ),
    ]  # fmt: skip
    return board("fleet", "Soft sensors: fleet", panels)


def estimate():
    built = trend(
        "Estimate",
        "Drawn at the time of publishing. A lab result appears when it became known, so it trails "
        "the estimate that it judges. `softsensor report` draws both at the sampling time.",
        {
            "estimate": f"softsensor_estimate{ONE}",
            "lower": f"softsensor_estimate_lower{ONE}",
            "upper": f"softsensor_estimate_upper{ONE}",
            "last lab result": f"softsensor_last_lab_value{ONE}",
        },
        span=24,
        height=10,
    )
    edge = {"color": fixed("blue"), "custom.lineWidth": 0}
    looks = {
        "estimate": {"color": fixed("blue"), "custom.lineWidth": 2},
        "lower": edge,
        "upper": edge | {"custom.fillBelowTo": "lower", "custom.fillOpacity": 15},
        "last lab result": {"color": fixed("orange"), "custom.lineInterpolation": STEPS},
    }
    for name, look in looks.items():
        built.override_by_name(name, settings(look))
    return built


def sensor():
    def per_second(counter, by):
        return f"sum by ({by}) (rate(softsensor_{counter}{ONE}[$__rate_interval]))"

    latency = per_second("latency_seconds_bucket", "le")
    panels = [
        figure("Estimate", "The latest one.", f"softsensor_estimate{ONE}"),
        figure("Quality", "Of the latest estimate.", f"softsensor_quality{ONE}").mappings(QUALITY),
        figure("Plant", "By `running`.", f"softsensor_plant_running{ONE}").mappings(PLANT),
        figure(
            "Last lab age", "Since it was sampled.", f"softsensor_last_lab_age_seconds{ONE}"
        ).unit("s"),
        figure("Lab results", "In the ledger.", f"softsensor_lab_results{ONE}"),
        figure("Model age", "Since it took over.", f"softsensor_model_age_seconds{ONE}").unit("s"),
        estimate(),
        trend(
            "Error on recent lab results",
            "The sensor helps while its RMSE is below that of just holding the last lab value.",
            {
                "RMSE": f"softsensor_error_rmse{ONE}",
                "RMSE of the last lab value": f"softsensor_last_lab_rmse{ONE}",
                "bias": f"softsensor_error_bias{ONE}",
                "tolerance": f"softsensor_tolerance{ONE}",
            },
        ),
        trend(
            "Coverage and hits",
            "The interval should cover about 90% of lab results.",
            {
                "inside the interval": f"softsensor_interval_coverage{ONE}",
                "within the tolerance": f"softsensor_hit_rate{ONE}",
            },
        ).unit("percentunit").min(0).max(1),
        trend(
            "Estimates by quality",
            "Per second.",
            {"{{quality}}": per_second("estimates_total", "quality")},
        ).min(0)
        .override_by_name("good", settings({"color": fixed("green")}))
        .override_by_name("uncertain", settings({"color": fixed("orange")}))
        .override_by_name("bad", settings({"color": fixed("red")})),
        timeline(
            "Reasons and notes",
            "What was amiss, however slight. Brief ones can fall between two scrapes.",
            {"{{reason}} {{tag}}": f"softsensor_reason{ONE}"},
            words((" ", "transparent"), ("yes", "orange")),
        ),
        alarm_trend(
            "Input drift", "1 is the alarm level.", {"{{tag}}": f"softsensor_drift_score{ONE}"}
        ),
        alarm_trend(
            "Drift of the errors",
            "At 1, lab results have moved away from the estimates.",
            {"drift": f"softsensor_residual_drift_score{ONE}"},
        ),
        trend(
            "Model version",
            "The champion. The other lines are 1 while a retraining runs, or the sensor is frozen.",
            {
                "version": f"softsensor_model_version{ONE}",
                "retraining": f"softsensor_retraining{ONE}",
                "frozen": f"softsensor_model_frozen{ONE}",
            },
            span=8,
        ).line_interpolation(STEPS).decimals(0),
        trend(
            "Retrainings",
            "Totals by outcome.",
            {"{{outcome}}": f"softsensor_retrains_total{ONE}"},
            span=8,
        ).line_interpolation(STEPS).decimals(0),
        trend(
            "Retraining time",
            "Of the latest one.",
            {"time": f"softsensor_retrain_duration_seconds{ONE}"},
            span=8,
        ).line_interpolation(STEPS).unit("s").min(0),
        trend(
            "Lag", "Messages not yet read.", {"lag": f"softsensor_consumer_lag{ONE}"}, span=8
        ).min(0),
        trend(
            "Latency",
            "From a reading to its estimate.",
            {
                "median": f"histogram_quantile(0.5, {latency})",
                "99th percentile": f"histogram_quantile(0.99, {latency})",
            },
            span=8,
        ).unit("s").min(0),
        trend(
            "Rejected messages",
            "Per second.",
            {"{{reason}}": per_second("rejected_messages_total", "reason")},
            span=8,
        ).min(0),
    ]  # fmt: skip
    choice = dashboard.QueryVariable("sensor").label("Sensor").datasource(SOURCE)
    choice.query("label_values(softsensor_up, sensor)").sort(model.VariableSort.ALPHABETICAL_ASC)
    choice.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
    return board("sensor", "Soft sensors: sensor", panels, choice)


def dashboards():
    """Each file's text, by its name."""
    encoder = JSONEncoder(sort_keys=True, indent=1)
    return {f"{make.__name__}.json": encoder.encode(make()) + "\n" for make in (fleet, sensor)}


if __name__ == "__main__":
    for name, text in dashboards().items():
        (FOLDER / name).write_text(text)
