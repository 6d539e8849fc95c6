"""Settings that come from JSON or from a command line."""

import json
from collections.abc import Callable
from functools import partial

from shaped.analysis import calls, containers, standard_library
from shaped.analysis.machine import Machine
from shaped.analysis.sequences import items_of
from shaped.analysis.values import (
    REAL,
    UNKNOWN,
    DictValue,
    External,
    ListValue,
    Native,
    Value,
    new_list,
)


def _from_json(m: Machine, text: Value, **options: Value) -> Value:
    def converted(data: object) -> Value:
        if isinstance(data, dict):
            return DictValue(entries={key: converted(value) for key, value in data.items()})
        return new_list(tuple(map(converted, data))) if isinstance(data, list) else data

    try:
        return converted(json.loads(text)) if isinstance(text, str) and not options else UNKNOWN
    except ValueError:
        return UNKNOWN


def _parser(m: Machine, *args: Value, **options: Value) -> Value:
    """An `ArgumentParser`. Its options' defaults hold only where the command line is an empty list."""
    parser, declared = standard_library.namespace(m), DictValue(entries={})
    parser.assumed = True

    def add(*flags: Value, **settings: Value) -> None:
        names = [each for each in flags if isinstance(each, str)]
        longest = next((each for each in names if each.startswith("--")), names[0] if names else "")
        containers.write_item(
            m, declared, settings.get("dest", longest.lstrip("-").replace("-", "_")), settings
        )

    def parse(args: Value = None) -> Value:
        exact = isinstance(args, ListValue | tuple) and not items_of(m, args) and "parents" not in options
        entries = containers.entries_of(m, declared) or {}
        made = standard_library.namespace(
            m, **{key: _option(m, key, each, exact) for key, each in entries.items()}
        )
        m.store(made, ("more",), True)
        return made

    def set_defaults(**defaults: Value) -> None:
        for key, value in defaults.items():
            containers.write_item(m, declared, key, {"default": value})

    methods: dict[str, Callable[..., Value]] = {
        "add_argument": add,
        "parse_args": parse,
        "set_defaults": set_defaults,
    }
    for name, method in methods.items():
        parser.fields[name] = Native(partial(_run, method))
    return parser


def _run(method: Callable[..., Value], m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    return calls.call_native(m, method, args, kwargs)


def _option(m: Machine, name: str, settings: dict[str, Value], exact: bool) -> Value:
    default, kind = settings.get("default"), settings.get("type")
    if exact and settings.get("action") in ("store_true", "store_false"):
        return settings.get("default", settings["action"] == "store_false")
    if exact and "action" not in settings and not (isinstance(default, str) and kind):
        return default
    if default is None or "nargs" in settings or not isinstance(kind, External):
        return m.named(UNKNOWN, f"args.{name}")
    return {"builtins.int": m.symbol(f"args.{name}"), "builtins.float": REAL}.get(kind.path, UNKNOWN)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "argparse.ArgumentParser": _parser,
    "argparse.Namespace": standard_library.namespace,
    "json.loads": _from_json,
}
