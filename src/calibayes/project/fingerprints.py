"""Hashes of the installed library's code, which DVC cannot list as a stage's dependency."""

import ast
import re
from functools import cache
from pathlib import Path

from calibayes.storage.hashing import content_hash

_PACKAGE = Path(__file__).parents[1]
STAGES = {path.stem for path in _PACKAGE.glob("project/steps/[!_]*.py")} - {"check", "track"}
# These modules decide no result, so an edit to them reruns no stage.
_LEFT_OUT = ("calibayes.project.tracking", "calibayes.project.earlier_networks")


def hash_code(stage: str, package: Path = _PACKAGE) -> str:
    """Hash a stage's module and every module of calibayes that it imports, at any depth."""
    hashes: dict[str, object] = {}
    waiting = [f"calibayes.project.steps.{stage}"]
    while waiting:
        name = waiting.pop()
        if name in hashes or name.startswith(_LEFT_OUT) or not (file := _file_of(name, package)):
            continue
        code, imports = _parse(file.read_text(encoding="utf-8"))
        templates = sorted(file.parent.glob("*.html")) if "'jinja2'" in code else []
        hashes[name] = [code, list(map(_template, templates))]
        # `from a import b` needs the module a.b if there is one, and otherwise a.
        waiting += [x if _file_of(x, package) else x.rpartition(".")[0] for x in imports]
    return content_hash(hashes)


def _file_of(module: str, package: Path) -> Path | None:
    path = package.joinpath(*module.split(".")[1:])
    files = path / "__init__.py", path.with_suffix(".py")
    return next(filter(Path.is_file, files), None)


@cache
def _parse(source: str) -> tuple[str, set[str]]:
    """Return a module's syntax tree as text, and the names that it imports from calibayes.

    Comments, docstrings and layout are left out. So are empty fields of the tree, because each
    version of Python adds some, and the hash must be the same for colleagues with other versions.
    """
    parts, imports, waiting = [], set(), list[ast.AST]([ast.parse(source)])
    while waiting:
        parts.append(type(node := waiting.pop()).__name__)
        if isinstance(node, ast.Import):
            imports |= {each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            imports |= {f"{node.module}.{each.name}" for each in node.names}
        for name in node._fields:
            value = getattr(node, name, None)
            for each in filter(_has_an_effect, value if type(value) is list else [value]):
                if isinstance(each, ast.AST):
                    parts.append(name)
                    waiting.append(each)
                else:
                    parts.append(f"{name}={each!r}")
    return " ".join(parts), {each for each in imports if each.startswith("calibayes.")}


def _has_an_effect(part: object) -> bool:
    match part:
        case None | ast.Expr(ast.Constant()) | ast.If(ast.Name("TYPE_CHECKING"), orelse=[]):
            return False
    return True


def _template(path: Path) -> list[str]:
    """Return the words of an HTML template, without Jinja's comments."""
    return re.sub(r"(?s)\{#.*?#\}", "", path.read_text(encoding="utf-8")).split()
