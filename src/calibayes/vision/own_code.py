"""Copying and importing the code of a user's network (`train.architecture: module:function`).

A copy of the code is stored beside the weights, so that a trained network still loads after the
user edits the module.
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
    """Return whether an architecture name refers to a user's function, as `module:function`."""
    return ":" in architecture


def sources_of(architecture: str, *folders: Path) -> dict[str, Path]:
    """Return the source files of a user's network, keyed by their relative paths.

    These are the named module and all project modules that it imports, directly or indirectly. The
    result is empty for a built-in architecture.
    """
    if not is_own(architecture):
        return {}
    module = architecture.partition(":")[0]
    if (root := next((each for each in folders if _files(module, each)), None)) is None:
        raise InputError(
            f"train.architecture: the project has no file {module.replace('.', '/')}.py. To use a "
            "network from a library, write a function in the project that returns it."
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
    """Write source files to a zip archive, whose bytes depend only on those files.

    Each folder gets an __init__.py. Without one, Python would prefer an installed package of the
    same name.
    """
    folders = {each for name in sources for each in PurePosixPath(name).parents[:-1]}
    packages = {f"{each}/__init__.py" for each in folders}
    with replacing(path) as temporary, ZipFile(temporary, "w") as archive:
        for name in sorted({*packages, *sources}):
            archive.writestr(ZipInfo(name), sources[name].read_bytes() if name in sources else b"")


@contextmanager
def own_function(architecture: str, code: Path) -> Iterator[Any]:
    """Import the user's network function from the zip archive `code`, and yield the function.

    The archive's modules replace any loaded modules of the same names, but only inside the `with`
    block.
    """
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
