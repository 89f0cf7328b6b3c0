"""A hash of the installed library's code, which DVC cannot list as a dependency."""

import ast
import re
from functools import cache
from pathlib import Path

from calibayes.storage.hashing import content_hash

_PACKAGE = Path(__file__).parents[1]
STAGES = {path.stem for path in _PACKAGE.glob("project/steps/[!_]*.py")} - {"check", "track"}
_LOGGING = "calibayes.project.tracking"  # it decides no result, so an edit to it reruns nothing


def hash_code(stage: str, package: Path = _PACKAGE) -> str:
    """A hash of the stage's module, and of all of ours that it imports, directly or not."""
    hashes: dict[str, object] = {}
    waiting = [f"calibayes.project.steps.{stage}"]
    while waiting:
        name = waiting.pop()
        if name in hashes or name.startswith(_LOGGING) or not (file := _file_of(name, package)):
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
    """The code that runs, without comments, docstrings or layout, and what it imports of ours.

    Empty fields are left out, since each Python adds some, and colleagues' Pythons differ.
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
    """Its words, without Jinja's comments."""
    return re.sub(r"(?s)\{#.*?#\}", "", path.read_text(encoding="utf-8")).split()
