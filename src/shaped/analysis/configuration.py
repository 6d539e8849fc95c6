"""Settings that come from a command line."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from shaped.analysis import calls, constants, containers, standard_library
from shaped.analysis.machine import Machine
from shaped.analysis.paths import snapshot
from shaped.analysis.values import (
    UNKNOWN,
    Native,
    Value,
    is_constant,
    new_list,
)

_TYPES = {"builtins.int": int, "builtins.float": float, "builtins.str": str}
_ACTIONS = (None, "store", "store_true", "store_false", "append", "count")


def _parser(m: Machine, *args: Value, **options: Value) -> Value:
    """An `ArgumentParser`. An option is a symbol, unless the code itself spells the command line."""
    parser, declared = standard_library.namespace(m), new_list()
    parser.assumed = True

    def add(*flags: Value, **settings: Value) -> None:
        containers.extend(m, declared, ((flags, tuple(settings.items())),))

    def parse(args: Value = None) -> Value:
        added = snapshot(m, declared)
        found = (
            _parsed(m, added, snapshot(m, args))
            if isinstance(added, list) and "parents" not in options
            else {}
        )
        made = standard_library.namespace(m, **found)
        m.store(made, ("more",), True)
        return made

    parser.fields["add_argument"] = Native(partial(_run, add))
    parser.fields["parse_args"] = Native(partial(_run, parse))
    parser.fields["set_defaults"] = Native(lambda m, args, kwargs: calls.call_unknown(m, [declared]))
    return parser


def _run(method: Callable[..., Value], m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    return calls.call_native(m, method, args, kwargs)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def _parsed(m: Machine, added: list[Value], line: Value) -> dict[str, Value]:
    """What is known of each option. Constants are given to a real parser."""
    parser, found = _Parser(add_help=False), dict[str, Value]()
    exact = isinstance(line, list) and all(isinstance(word, str) for word in line)
    try:
        for flags, pairs in added:
            settings = {
                key: _TYPES.get(getattr(value, "path", ""), value) for key, value in pairs if key != "help"
            }
            plain = settings.get("action") in _ACTIONS and all(map(_is_literal, settings.values()))
            action = parser.add_argument(*flags, **(settings if plain else {"dest": settings.get("dest")}))
            exact &= plain
            single = plain and action.nargs is None and action.default is not None
            name = f"args.{action.dest}"
            found[action.dest] = m.symbol(name) if single and action.type is int else m.named(UNKNOWN, name)
        return (
            {key: constants.as_value(value) for key, value in vars(parser.parse_args(line)).items()}
            if exact
            else found
        )
    except (argparse.ArgumentError, AttributeError, IndexError, TypeError, ValueError):
        return {}


def _is_literal(value: Value) -> bool:
    return all(map(_is_literal, value)) if isinstance(value, list) else is_constant(value)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "argparse.ArgumentParser": _parser,
    "argparse.Namespace": standard_library.namespace,
}
