"""The package's modules import each other in one direction."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "python" / "railio"


def imported_modules(source, package, modules):
    """Imports inside a function or under TYPE_CHECKING count too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield submodule if (submodule := f"{base}.{alias.name}") in modules else base


def import_graph(root):
    modules = {}
    for path in [*root.rglob("*.py"), *root.rglob("*.pyi")]:
        package = ".".join(path.parent.relative_to(root.parent).parts)
        modules[package if path.stem == "__init__" else f"{package}.{path.stem}"] = path, package
    return {
        name: set(imported_modules(path.read_text(), package, modules)) & modules.keys()
        for name, (path, package) in modules.items()
    }


def find_cycle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return " imports ".join(reversed(error.args[1]))
    return None


def test_the_package_has_no_import_cycle():
    graph = import_graph(PACKAGE)
    assert {"railio._native", "railio._session"} <= graph["railio._engine"]
    assert find_cycle(graph) is None


@pytest.mark.parametrize(
    "source",
    [
        "from .first import name",
        "from . import first",
        "from . import name",
        "import package.first",
        "def later():\n    from .first import name",
        "if TYPE_CHECKING:\n    from package.first import name",
    ],
)
def test_a_cycle_is_found_however_it_is_written(tmp_path, source):
    package = tmp_path / "package"
    package.mkdir()
    (package / "__init__.py").write_text("from .first import name")
    (package / "first.py").write_text("from . import second")
    (package / "second.py").write_text("")
    assert find_cycle(import_graph(package)) is None
    (package / "second.py").write_text(source)
    assert "package.first imports package.second" in find_cycle(import_graph(package))
