"""No stored field can be renamed, added or dropped without a migration.

A change in the code must be made in schema.yaml too, or the first test fails. The kept files then
no longer fit the schema, and fail in test_released_formats.py until a migration makes them fit.
"""

from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import pytest
import yaml

from softsensor.errors import SoftSensorError
from softsensor.formats.storage.codec import build, pack, read_tree
from softsensor.formats.storage.migrations import MIGRATIONS, VERSION
from softsensor.formats.storage.model_file import ModelFile
from softsensor.formats.storage.schema import records
from softsensor.sensor.history.scope import Scope
from softsensor.sensor.inputs.rescaling import Rescaling
from softsensor.sensor.records import Decision, Estimates, Fault
from softsensor.service.state.audit import Change, Configured
from softsensor.service.state.store import Checkpoint
from tests.states import store_in
from tests.stored.describe import describe

FOLDER = Path(__file__).parent
AUDIT = Change, Configured


def test_the_code_stores_just_what_the_schema_says():
    found, enumerations = describe(Checkpoint, ModelFile, Decision, Estimates, Fault, *AUDIT)
    assert found == records()
    text = (files("softsensor.formats.storage") / "schema.yaml").read_text("utf-8")
    assert enumerations == yaml.safe_load(text)["enumerations"]


def test_every_version_has_kept_files_and_every_earlier_one_a_migration():
    assert sorted(MIGRATIONS) == list(range(1, VERSION))
    kept = {folder.name for folder in FOLDER.glob("version-*")}
    assert kept == {f"version-{version}" for version in range(1, VERSION + 1)}


def instances(tree, kind):
    """Each record in a tree, with its name."""
    name = kind.rstrip("[]{}?")
    if name in records() and tree is not None:
        for item in tree if "[]" in kind else tree.values() if "{}" in kind else [tree]:
            yield name, item
            for field, its_kind in records()[name].items():
                yield from instances(item[field], its_kind)


def test_a_field_too_many_or_too_few_is_refused_in_every_record():
    store, latest = store_in(FOLDER / "version-1", "learning"), FOLDER / f"version-{VERSION}"
    stored = store.load()
    stored.snapshot.state.inputs.rescalings.append(Rescaling("coal_rate", 0.0))
    scope, models = Scope().converted(0.0, 1.0, 10.0, 0.0), stored.snapshot.models
    models = tuple(replace(model, scope=scope) for model in models)
    stored = replace(stored, snapshot=replace(stored.snapshot, models=models))
    kept = {
        Checkpoint: pack(stored),
        Decision: pack(store.decisions()[0]),
        Estimates: pack(store.published()),
        Change: pack(Change(0.0, "ann", "models freeze", "", "learning", "not frozen", "frozen")),
        Configured: pack(Configured({"target": "silicon"})),
        ModelFile: (latest / "partway.model").read_bytes(),
    }
    tried = set()
    for kind, data in kept.items():
        tree, version = read_tree(data)
        for name, record in dict(instances(tree, kind.__name__)).items():
            tried.add(name)
            field, value = record.popitem()
            with pytest.raises(SoftSensorError, match=f"its {name} has no field '{field}'"):
                build(tree, version, kind)
            record |= {field: value, "novel": 1}
            with pytest.raises(SoftSensorError, match=f"its {name} has an unknown field 'novel'"):
                build(tree, version, kind)
            del record["novel"]
    assert tried == records().keys()
