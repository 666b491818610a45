"""What earlier versions stored, brought up to today's schema.

A migration changes a tree of dicts, lists and arrays in place, from one version to the next. It
uses nothing else of softsensor, so that it still means the same when the code has moved on.
"""

from math import inf
from typing import Any

import numpy as np

Tree = dict[str, Any]


def from_version_1(tree: Tree, kind: str) -> None:
    if kind == "ModelFile":
        _model_from_1(tree["model"])
        tree["sensor"] = None
    elif kind == "Checkpoint":
        _snapshot_from_1(tree["snapshot"])
        merger = tree["stream"]["merger"]
        merger["waiting"] = _readings_from_1(merger["waiting"])
        none, width = {"table": np.empty((0, 6))}, len(merger["columns"])
        merger["stragglers"] = {"arrived": np.full(width, np.nan), "skews": np.zeros(width)}
        merger["stragglers"] |= dict.fromkeys(["held", "missed", "shelved"], none)
        for partition in merger["partitions"].values():
            partition["doubted"] = _readings_from_1(partition["doubted"])
            partition["run"] = none
    elif kind == "Estimates":
        tree["notes"] = [[] for _ in tree["reasons"]]


MIGRATIONS = {1: from_version_1}
"""By the version that each starts from."""
VERSION = max(MIGRATIONS) + 1


def migrate(tree: Tree, version: int, kind: str) -> None:
    """`kind` is the name of the tree's record in the schema."""
    for step in range(version, VERSION):
        MIGRATIONS[step](tree, kind)


def _snapshot_from_1(snapshot: Tree) -> None:
    state, snapshot["examples"] = snapshot["state"], None
    settings = state["settings"] = _settings_from_1(state["settings"])
    history = state["history"] = state.pop("memory")
    start = history.pop("window_from")
    state["window_start"] = -inf if start is None else start
    state |= {"timed": True, "wanted": settings["inputs"], "checks_changed": None}
    found = None if settings["period"] else history["period"]
    state |= {"found_inputs": settings["inputs"] if snapshot["rows"] else [], "found_period": found}
    state["inputs"] = history.pop("inputs") | {"off": history.pop("off"), "rescalings": []}
    state["inputs"]["running"]["false_stop"] = None
    gap, since, repeats = np.outer([np.nan, -inf, 0], np.ones(len(settings["inputs"])))
    recovery = state["inputs"]["recovery"]
    recovery["doubt"] = np.where(np.isfinite(recovery["until"]), 1.0, 0.0)
    state["inputs"]["checks"]["pace"] = {"gap": gap, "since": since, "repeats": repeats}
    state["schedule"] |= {"unfamiliar": 0, "still_unfamiliar": False, "awaits_inputs": False}
    state["waiting_labs"] = history.pop("waiting")
    for lab in (*snapshot["labs"], *state["waiting_labs"]):
        lab["side"] = ""
    for entry in snapshot["labs"]:
        entry |= {"was": None, "scale": 1.0, "usual": None}
    _rename(state, roster="registry")
    _rename(registry := state["registry"], promised="previous_rmse", watched="checks_done")
    registry["disowned"] = False
    registry["served"] = [registry[role] for role in ("previous", "champion") if registry[role]]
    state["monitor"] = {
        "calibration": state.pop("track"),
        "restart": state.pop("uptime") | {"unbroken": None, "pauses": []},
        "hold": {"clear": 3},
        "latest": state.pop("latest") | {"notes": []},
        "review": None,
    }
    if history.pop("profile_void"):  # it was learned for other tags
        snapshot["profile"] = None
    if snapshot["profile"]:
        _profile_from_1(snapshot["profile"])
    for model in snapshot["models"]:
        _model_from_1(model)
    if snapshot["rows"] is None:  # a sensor with no rows stored no block of them
        inputs, running = settings["inputs"], settings["running"]
        columns = len({*inputs, running["tag"]} if running else inputs)
        snapshot["raw"] = {"times": np.empty(0), "values": np.empty((0, columns))}
        snapshot["rows"] = {
            "times": np.empty(0),
            "values": np.empty((0, len(inputs)), np.float32),
            "faults": np.empty((0, len(inputs)), np.uint8),
            "usable": np.empty(0, bool),
            "published": np.empty((0, 3)),
            "merged": np.empty(0, np.int32),
        }
    published = snapshot["rows"]["published"]
    snapshot["rows"]["published"] = np.hstack(
        [published, np.tile([1, np.nan], (len(published), 1))]
    )


def _model_from_1(model: Tree) -> None:
    model["settings"] = _settings_from_1(model["settings"])
    _rename(tuned := model["tuned"], dynamics="features", insights="effects")
    tuned["features"] |= {"bounds": None, "level": None}
    tuned["weighing"] = {"recent": 200, "ensemble": 0.2, "fitted": 40.0, "evidence": 0.0}
    if tuned["ensemble"]:
        _ensemble_from_1(tuned["ensemble"])
    model["scope"] = {"since": -inf, "earlier": []}
    _profile_from_1(model["profile"])


def _ensemble_from_1(ensemble: Tree) -> None:
    """Its members become ones that have no steps, forget nothing, and have a bias alike."""
    ensemble["layer"]["weights"] = ensemble.pop("projection") @ ensemble["layer"]["weights"]
    each, none = np.ones(len(ensemble["c"])), np.empty((3, 0))
    ensemble |= {name: each * ensemble[name] for name in ("bias", "bias_time")}
    features = len(ensemble["centre"])
    ensemble |= {"reach": np.zeros((2, features)), "wariness": np.zeros(features)}
    ensemble["memory"] = each * inf
    ensemble["steps"] = {"feature": none.astype(np.int64), "slope": none, "offset": none}
    ensemble["steps"] |= {"height": none[0], "middle": none[0]}


def _profile_from_1(profile: Tree) -> None:
    _rename(profile, familiarity="novelty")
    inputs = len(profile["correlation"])
    profile["limits"]["category"] = np.zeros(inputs, bool)
    profile["limits"]["levels"] = np.full((64, inputs), np.nan)


def _settings_from_1(stored: Tree) -> Tree:
    """Version 1 left out each setting that was at its default."""
    unset = "period", "lateness", "lab_delay", "timezone", "running", "tolerance", "range"
    defaults = {"inputs": [], "model": "auto", "seed": 0, "exclude": [], "tags": {}, "retrain": {}}
    settings: Tree = dict.fromkeys(unset) | defaults | stored
    retrain = {"every": None, "window": None, "approval": "auto", "timeout": "1800s"}
    settings["retrain"] = retrain | settings["retrain"]
    tag = dict.fromkeys(["dead_time", "span", "range", "kind"])
    settings["tags"] = {name: tag | given for name, given in settings["tags"].items()}
    if settings["running"]:
        settings["running"] = {"above": None, "below": None, "settle": "0s"} | settings["running"]
    return settings


def _readings_from_1(table: Any) -> Tree:
    """Whether a reading's time had a zone no longer matters once it waits for its row."""
    return {"table": np.pad(table, ((0, 0), (0, 1)), constant_values=1)}


def _rename(record: Tree, **names: str) -> None:
    for old, new in names.items():
        record[new] = record.pop(old)
