"""The public surface as data: for each name, the facts that a program may rely on.

`python -m tests.compatibility.surface` prints it. Each release's `surface.json` is that output,
taken with the release on the path.
"""

import dataclasses
import importlib
import inspect
import json
import re
import typing
from abc import ABC
from inspect import Parameter

import click
from pydantic import BaseModel

from langmem_tools import MemoryEngine, cli, tools
from langmem_tools.server import Tokens, create_app

# The modules that the manual names. The rest are private.
MODULES = ("", ".admin", ".langchain", ".llamaindex", ".mcp", ".server", ".tools")
# Members that only the package or a framework calls, and that the manual does not name.
PRIVATE = re.compile(
    r"_.*|model_(config|post_init)|caller|state_schema|a?(before|after|wrap)_.*"
    r"|batch_size|calibration|embed_memories|encode|matches|signature|embed_stored"
    r"|check_writable|checker|conversations|count_tokens|delete_many|get_many|identity"
    r"|info|items|local_now|now|registry|restricted|shared|topic_holder|touch|weights"
    r"|writable_scopes"
)
PROTOCOLS = {"__enter__", "__exit__", "__aenter__", "__aexit__", "__call__", "_repr_html_"}
REQUIRED = " is required"


def describe():
    """Each public name with its facts. A fact that ends in `REQUIRED` binds the caller."""
    with MemoryEngine(":memory:") as engine:
        found = [*python_names(), *tool_names(engine), *commands(cli.main), *routes(engine)]
    return {name: sorted(set(facts)) for name, facts in found}


def broken(released, current):
    """What a program written against `released` would miss in `current`."""
    problems = [f"{name} is gone" for name in released if name not in current]
    for name in released.keys() & current.keys():
        before, after = set(released[name]), set(current[name])
        problems += [f"{name}: lost {f}" for f in before - after if not f.endswith(REQUIRED)]
        problems += [f"{name}: {fact}" for fact in after - before if fact.endswith(REQUIRED)]
    return sorted(problems)


def python_names():
    for suffix in MODULES:
        module = importlib.import_module(f"langmem_tools{suffix}")
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            if isinstance(value, type):
                yield from class_names(path, value)
            elif callable(value):
                yield path, parameters(value)
            else:
                yield path, [f"holds {getattr(item, '__name__', item)}" for item in value]


def class_names(path, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("langmem_tools")]
    bases = {base for own in ours for base in own.__bases__} - {object, ABC, typing.Generic}
    facts = [f"is a {b.__name__}" for b in bases if b not in ours or issubclass(b, Exception)]
    if issubclass(cls, BaseModel):
        facts += [f"has {name}" for name in cls.model_fields]
        facts += ["is frozen"] * cls.model_config.get("frozen", False)
    elif dataclasses.is_dataclass(cls):
        facts += [f"has {field.name}" for field in dataclasses.fields(cls)]
    if typing.is_typeddict(cls):
        facts += [f"has {name}" for name in cls.__annotations__]
    elif not issubclass(cls, Exception | tools.Tool):
        facts += parameters(cls.__init__ if "__init__" in vars(cls) else cls)
    yield path, facts
    for name in dir(cls):
        is_public = name in PROTOCOLS or not PRIVATE.fullmatch(name)
        if is_public and any(name in vars(base) for base in ours):
            member = getattr(cls, name)
            yield f"{path}.{name}", parameters(member) if inspect.isroutine(member) else []


def parameters(function):
    facts = ["is async"] * inspect.iscoroutinefunction(function)
    listed = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(listed):
        name = parameter.name
        if parameter.kind is Parameter.VAR_KEYWORD:
            facts += keywords(parameter.annotation)
        elif parameter.kind is not Parameter.VAR_POSITIONAL:
            facts.append(f"takes {name}")
            if parameter.kind is not Parameter.KEYWORD_ONLY:
                facts.append(f"{name} is argument {position + 1}")
            if parameter.default is Parameter.empty:
                facts.append(name + REQUIRED)
            elif (default := written(default_of(function, parameter))) is not None:
                facts.append(f"{name} = {default}")
    return facts


def default_of(function, parameter):
    """For a model's field, an empty list or dict is the same default however it is made."""
    field = getattr(function, "model_fields", {}).get(parameter.name)
    if field and field.default_factory in (list, dict):
        return field.default_factory()
    return parameter.default


def keywords(annotation):
    if typing.get_origin(annotation) is typing.Unpack:
        return [f"takes {name}" for name in typing.get_args(annotation)[0].__annotations__]
    return ["takes any keyword"]


def written(default):
    """A default as code, or None for a sentinel or function, whose spelling means nothing."""
    return None if "<" in repr(default) else repr(default)


def tool_names(engine):
    for tool in tools.Toolbox(engine, tools=tools.TOOL_NAMES).tools:
        yield f"tool {tool.name}", fields(tool.schema, {}, is_input=True)
    yield "default tools", [tool.name for tool in tools.Toolbox(engine).tools]


def commands(command, path="langmem-tools"):
    facts = []
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    for parameter in command.params:
        if parameter in arguments:
            flags = [f"argument {arguments.index(parameter) + 1}"]
        else:
            flags = [*parameter.opts, *parameter.secondary_opts]
        variables = parameter.envvar or []
        traits = [
            *(f"reads {v}" for v in ([variables] if isinstance(variables, str) else variables)),
            *(f"may be {choice}" for choice in getattr(parameter.type, "choices", ())),
            *["is a switch"] * getattr(parameter, "is_flag", False),
            *["repeats"] * (parameter.multiple or parameter.nargs == -1),
            *["is required"] * parameter.required,
        ]
        if isinstance(parameter.default, str | int | float):
            traits.append(f"= {parameter.default!r}")
        facts += [*flags, *(f"{flags[0]} {trait}" for trait in traits)]
    # What every command shares is listed once.
    if command is not cli.main and "--store" in facts:
        shared = next(commands(cli.main))[1]
        facts = [fact for fact in facts if fact not in shared] + ["--store", "--user"]
    yield path, facts
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{path} {name}")


def routes(engine):
    spec = create_app(engine, Tokens()).openapi()
    for path, operations in spec["paths"].items():
        for method, operation in operations.items():
            facts = [f"is called {operation['operationId']}"]
            for parameter in operation.get("parameters", []):
                name = f"{parameter['in']} {parameter['name']}"
                facts += [name + REQUIRED] * parameter.get("required", False)
                facts += fields(parameter["schema"], spec, name, is_input=True)
            for body in operation.get("requestBody", {}).get("content", {}).values():
                facts += fields(body["schema"], spec, "body", is_input=True)
            for status, response in operation["responses"].items():
                for body in response.get("content", {}).values() if status < "400" else ():
                    facts += fields(body.get("schema", {}), spec, status, is_input=False)
            yield f"{method.upper()} {path}", facts


def fields(schema, spec, path="", *, is_input):
    """The facts in a JSON Schema, by the path of each field."""
    if "$ref" in schema:
        schema = spec["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    facts = [f"{path}: {schema['type']}"] if schema.get("type", "null") != "null" else []
    if is_input:
        facts += [f"{path} may be {value}" for value in schema.get("enum", [])]
        facts += [f"{path} = {schema['default']!r}"] if schema.get("default") else []
    inner = [(path, option) for option in schema.get("anyOf", [])]
    inner += [(f"{path}[]", schema["items"])] if "items" in schema else []
    inner += [(f"{path}.{name}", field) for name, field in schema.get("properties", {}).items()]
    if is_input and path in ("", "body"):
        facts += [f"{path}.{name}{REQUIRED}" for name in schema.get("required", [])]
    for place, part in inner:
        facts += fields(part, spec, place, is_input=is_input)
    return facts


if __name__ == "__main__":
    lines = [f" {json.dumps(name)}: {json.dumps(facts)}" for name, facts in describe().items()]
    print("{", ",\n".join(lines), "}", sep="\n")
