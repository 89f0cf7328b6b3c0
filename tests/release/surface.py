"""What programs can see of calibayes, as nested dicts that JSON can hold.

`record.py` stores these at a release, and the tests compare today's with them.
"""

import inspect
import json
from importlib import import_module

from pydantic import BaseModel

from calibayes.cli import app
from calibayes.project.params import _KEYS, load_params

PUBLIC_MODULES = ("", ".gvi", ".metrics", ".plots", ".shift")


def python_names():
    modules = {
        f"calibayes{name}": import_module(f"calibayes{name}").__all__ for name in PUBLIC_MODULES
    }
    return {
        f"{module}.{name}": _describe(getattr(import_module(module), name))
        for module, names in modules.items()
        for name in names
    }


def _describe(value):
    if inspect.ismodule(value):
        return {}
    if not inspect.isclass(value):
        return _signature(value)
    if issubclass(value, Exception):
        return {base.__name__: "base" for base in value.__mro__}
    members = {
        name: _signature(member) if inspect.isroutine(member) else {}
        for name, member in inspect.getmembers(value)
        if not name.startswith("_")
        and getattr(getattr(member, "fget", member), "__module__", "").startswith("calibayes")
    }
    return {"()": _signature(value), **members}


def _signature(function):
    """Describe each parameter by its position, unless it is keyword-only, and by its default."""
    described = {}
    for position, (name, each) in enumerate(inspect.signature(function).parameters.items()):
        by_name = each.kind is each.KEYWORD_ONLY
        default = "required" if each.default is each.empty else repr(each.default)
        described[name] = f"{'keyword' if by_name else position}, {default}"
    return described


def flags():
    commands, usual = [name for name in app if not name.startswith("-")], app.default_parameter
    return {
        command: {
            name: "required" if argument.required else repr(argument.field_info.default)
            for argument in app[command].assemble_argument_collection(default_parameter=usual)
            if not argument.children
            for name in argument.names
        }
        for command in commands
    }


def parsed_params(path):
    """Return every key of a params file with its value, including the defaults of omitted keys."""
    params = load_params(path)
    blocks = {name: getattr(params, name) for name in ("given", *_KEYS)}
    first_of_each_grid = {each.grid: each for each in reversed(params.fit)}
    blocks |= {"fit": first_of_each_grid, "fits": len(params.fit), "given": None}
    return json.loads(json.dumps(blocks, default=lambda x: BaseModel.model_dump(x, mode="json")))


def json_shape(value):
    """Return the keys of a JSON value and the types of its leaves, merging the items of lists."""
    if isinstance(value, dict):
        return {key: json_shape(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        shapes = [json_shape(each) for each in value]
        if not shapes or not isinstance(shapes[0], dict):
            return {"[]": shapes[0]} if shapes else {}
        return {"[]": {key: each for shape in shapes for key, each in shape.items()}}
    return "number" if type(value) in (int, float) else type(value).__name__


def broken(released, today, path=""):
    """List what `released` has and `today` lacks or has changed, and any new required argument."""
    if not (isinstance(released, dict) and isinstance(today, dict)):
        return [] if released == today else [f"{path}: was {released!r}, is {today!r}"]
    faults = [f"{path}/{key}: is gone" for key in released if key not in today]
    faults += [
        f"{path}/{key}: is new and required"
        for key, value in today.items()
        if key not in released and isinstance(value, str) and value.endswith("required")
    ]
    for key in released.keys() & today.keys():
        faults += broken(released[key], today[key], f"{path}/{key}")
    return faults
