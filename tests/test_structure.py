"""The shape of the code. `lint-imports` checks its layers."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imports(folder):
    """What each module imports, wherever in it: at the top, in a function, or only for types."""
    found = {}
    for path in (ROOT / folder).rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        found[module] = names = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return found


def test_no_module_is_in_an_import_cycle():
    modules = imports("softsensor")
    graph = {
        module: {name if name in modules else name.rpartition(".")[0] for name in names}
        for module, names in modules.items()
    }
    assert "softsensor.sensor.records" in graph["softsensor.sensor.engine"]
    TopologicalSorter(graph).prepare()  # raises CycleError, which names the cycle


def test_only_tests_import_the_other_folders():
    allowed = {"softsensor": (), "scripts": (), "benchmarks": (), "tests": ("benchmarks",)}
    for folder, others in allowed.items():
        used = {name.partition(".")[0] for names in imports(folder).values() for name in names}
        assert used & allowed.keys() <= {folder, "softsensor", *others}, folder


def test_no_test_or_benchmark_patches_the_package():
    patching = re.compile(r"(setattr|patch|patch\.object)\(\s*([\"']softsensor|\w+, \"[_A-Z]+\")")
    for path in (*ROOT.glob("tests/**/*.py"), *ROOT.glob("benchmarks/*.py")):
        assert not patching.search(path.read_text("utf-8")), path


def test_the_architecture_page_names_only_files_that_exist():
    named = re.findall(
        r"`([\w/]+\.(?:py|yaml))`", (ROOT / "docs/architecture.md").read_text("utf-8")
    )
    assert named
    for name in named:
        assert (ROOT / name).exists() or (ROOT / "softsensor" / name).exists(), name
