"""The source of a user's own network, as `train.architecture: module:function` names it.

A copy is kept beside the weights, so a champion still loads after the project's module is edited.
"""

import ast
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module, invalidate_caches
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import ZipFile, ZipInfo

from calibayes.errors import InputError, explaining
from calibayes.storage.atomic import replacing

CODE_FILE = "architecture.zip"


def is_own(architecture: str) -> bool:
    return ":" in architecture


def sources_of(architecture: str, *folders: Path) -> dict[str, Path]:
    """The module's file, and those of the project that it imports, by their relative paths."""
    if not is_own(architecture):
        return {}
    module = architecture.partition(":")[0]
    if (root := next((each for each in folders if _files(module, each)), None)) is None:
        raise InputError(
            f"train.architecture: the project has no file {module.replace('.', '/')}.py. For a "
            "library's network, write a function there that returns it."
        )
    found, waiting = dict[str, Path](), [module]
    while waiting:
        name = waiting.pop()
        waiting += [parent] if (parent := name.rpartition(".")[0]) else []
        for file in _files(name, root):
            if (key := file.relative_to(root).as_posix()) not in found:
                found[key] = file
                waiting += _imports(file, file.parent.relative_to(root).parts)
    return dict(sorted(found.items()))


def write_code(sources: dict[str, Path], path: Path) -> None:
    """The same bytes for the same sources.

    Each folder gets an __init__.py, or a package of that name later on the path would win over it.
    """
    folders = {each for name in sources for each in PurePosixPath(name).parents[:-1]}
    packages = {f"{each}/__init__.py" for each in folders}
    with replacing(path) as temporary, ZipFile(temporary, "w") as archive:
        for name in sorted({*packages, *sources}):
            archive.writestr(ZipInfo(name), sources[name].read_bytes() if name in sources else b"")


@contextmanager
def own_function(architecture: str, code: Path) -> Iterator[Any]:
    """The function, from that copy. Its modules hide any of the same name only within the block."""
    with ZipFile(code) as archive:
        tops = {name.partition("/")[0].removesuffix(".py") for name in archive.namelist()}

    def take_modules() -> dict[str, Any]:
        return {x: sys.modules.pop(x) for x in list(sys.modules) if x.partition(".")[0] in tops}

    hidden, path = take_modules(), sys.path
    sys.path = [str(code.resolve()), *path]
    invalidate_caches()
    try:
        module, _, name = architecture.partition(":")
        if not callable(function := getattr(import_module(module), name, None)):
            raise InputError(f"train.architecture: {module} has no function {name}.")
        yield function
    finally:
        sys.path = path
        take_modules()
        sys.modules.update(hidden)


def _files(module: str, root: Path) -> list[Path]:
    path = root.joinpath(*module.split("."))
    return [each for each in (path / "__init__.py", path.with_suffix(".py")) if each.is_file()][:1]


def _imports(file: Path, package: tuple[str, ...]) -> Iterator[str]:
    with explaining(f"train.architecture: {file} cannot be read", SyntaxError, ValueError):
        tree = ast.parse(file.read_bytes(), file.name)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            yield from (".".join(filter(None, [*base, node.module, x.name])) for x in node.names)
