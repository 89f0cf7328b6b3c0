"""Rules about the source that import-linter's layers do not express."""

import ast
import graphlib
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src"


def parse(root):
    paths = {path.relative_to(root).with_suffix("").parts: path for path in root.rglob("*.py")}
    return {
        ".".join(parts).removesuffix(".__init__"): ast.parse(path.read_text("utf-8"))
        for parts, path in paths.items()
    }


def imported_modules(tree, modules):
    """Return what a module imports anywhere, also in a function or under TYPE_CHECKING."""
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found |= {each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{each.name}" for each in node.names)
            found |= {name if name in modules else node.module for name in names}
    return found & modules.keys()


def sort_by_imports(modules):
    graph = {name: imported_modules(tree, modules) - {name} for name, tree in modules.items()}
    return list(graphlib.TopologicalSorter(graph).static_order())


def package_of(module):
    return ".".join(module.split(".")[:2])


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def foreign_private_names(modules):
    """Return each use of a private name that is defined only in another of our packages."""
    defined = {}
    for module, tree in modules.items():
        for node in ast.walk(tree):
            is_assigned = isinstance(getattr(node, "ctx", None), ast.Store)
            if is_assigned or isinstance(node, ast.FunctionDef | ast.ClassDef):
                name = getattr(node, "attr", None) or getattr(node, "id", getattr(node, "name", ""))
                defined.setdefault(name, set()).add(package_of(module))
    found = []
    for module, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and is_private(node.attr):
                is_own = isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")
                if not is_own and package_of(module) not in defined.get(
                    node.attr, [package_of(module)]
                ):
                    found.append((module, node.attr))
            elif (
                isinstance(node, ast.ImportFrom)
                and node.module in modules
                and package_of(node.module) != package_of(module)
            ):
                found += [(module, each.name) for each in node.names if is_private(each.name)]
    return found


@pytest.fixture(scope="module")
def modules():
    return parse(SOURCE)


def test_there_is_no_import_cycle(modules):
    assert set(sort_by_imports(modules)) == modules.keys()


def test_no_module_uses_another_packages_private_names(modules):
    assert foreign_private_names(modules) == []


def test_both_checks_find_a_violation():
    modules = {
        "top.a": ast.parse("if TYPE_CHECKING:\n from top import b\nclass A:\n _secret = 1"),
        "top.b": ast.parse("def f(x):\n from top.a import A\n return x._secret"),
    }
    with pytest.raises(graphlib.CycleError):
        sort_by_imports(modules)
    assert foreign_private_names(modules) == [("top.b", "_secret")]
