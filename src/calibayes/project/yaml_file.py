"""Reading YAML within limits, which are checked on the parser's events before anything is built."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from calibayes.errors import InputError, shorten
from calibayes.redaction import remember_secrets

_MOST_BYTES = 500_000  # the thesis's study takes 4,000
_MOST_VALUES, _DEEPEST, _LONGEST_VALUE = 10_000, 50, 3000

# The parser leaves a wrong date, tag, key or version to Python's own errors.
_NOT_YAML = YAMLError, ValueError, TypeError, LookupError, AssertionError, OverflowError


@dataclass
class _Size:
    """Of a value, with its aliases written out."""

    values: int = 1
    characters: int = 0
    depth: int = 0


def read_yaml(path: Path) -> Any:
    with path.open("rb") as file:
        content = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise InputError(f"{path} is larger than the limit of {_MOST_BYTES:,} bytes.")
    try:
        text = content.decode()
        # DVC's own parser, so that both read every value alike. In YAML 1.2, 1e-3 is a number.
        if not (excess := _first_excess(YAML(typ="safe", pure=True).parse(text))):
            remember_secrets(settings := YAML(typ="safe", pure=True).load(text))
            return settings
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8, which DVC requires. Save it as UTF-8.") from None
    except _NOT_YAML as error:
        lines = _describe(error)
        if "\xa0" in text:  # it looks like a space, and comes with text from a web page
            line = text.count("\n", 0, text.index("\xa0")) + 1
            lines += f"\nLine {line} has a no-break space. Replace it with an ordinary one."
        raise InputError(f"{path} is not valid YAML: {lines}") from None
    raise InputError(f"{path}, {excess}.")


def _describe(error: Exception) -> str:
    """Say what is wrong and where, without quoting the file, since a line may hold a secret."""
    if not isinstance(error, MarkedYAMLError):
        return shorten(str(error).partition("\n")[0])
    parts = (error.context, error.context_mark), (error.problem, error.problem_mark)
    return "; ".join(
        shorten(str(text).partition(" with value ")[0])
        + (f" (line {mark.line + 1}, column {mark.column + 1})" if mark else "")
        for text, mark in parts
        if text
    )


def _first_excess(parsed: Iterable[Any]) -> str | None:
    """The line at which a limit is passed, and which."""
    total, anchors = _Size(values=0), dict[str, _Size | None]()
    parents: list[tuple[str | None, _Size]] = []
    for event in parsed:
        line = f"line {event.start_mark.line + 1}"
        if isinstance(event, events.CollectionEndEvent):
            anchor, size = parents.pop()
            if anchor:
                anchors[anchor] = size
            continue
        if isinstance(event, events.AliasEvent):
            if (known := anchors.get(event.anchor, _Size())) is None:
                return f"{line}: the alias *{shorten(event.anchor)} lies within its own anchor"
            size = known
        elif isinstance(event, events.ScalarEvent):
            if len(event.value) > _LONGEST_VALUE:
                return f"{line}: a value is longer than the limit of {_LONGEST_VALUE:,} characters"
            size = anchors[event.anchor] = _Size(characters=len(event.value))
        elif isinstance(event, events.CollectionStartEvent):
            size, anchors[event.anchor] = _Size(depth=1), None
        else:
            continue

        for levels, parent in enumerate([*(each for _, each in reversed(parents)), total], start=1):
            parent.values += size.values
            parent.characters += size.characters
            parent.depth = max(parent.depth, levels + size.depth)
        if len(parents) + size.depth > _DEEPEST:
            return f"{line}: it is nested deeper than the limit of {_DEEPEST} levels"
        if total.values > _MOST_VALUES or total.characters > _MOST_BYTES:
            return (
                f"{line}: with any aliases written out, it passes the limit of {_MOST_VALUES:,} "
                f"values or {_MOST_BYTES:,} characters"
            )
        if isinstance(event, events.CollectionStartEvent):
            parents.append((event.anchor, size))
    return None
