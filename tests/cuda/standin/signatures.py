"""Holds each call of the stand-in to the signature that the installed CuPy gives it."""

import inspect
import re
from functools import cache, reduce, wraps

import cupy


@cache
def _signature(path):
    real = reduce(getattr, path.split("."), cupy)
    # Compiled functions and classes give their parameters, with C types, on the docstring's first line.
    found = re.match(r"[\w.]+\((.*)\)( -> .*)?$", (real.__doc__ or "").strip().split("\n")[0])
    if not found:
        return inspect.signature(real)
    untyped = re.sub(r"\b\w+ (?=\w)", "", found[1].replace("\\", ""))
    return inspect.signature(eval(f"lambda {untyped}: 0"))


def checked(path, function, skipped=0):
    """`function`, for calls that `cupy.<path>` would accept without their first `skipped` arguments."""

    @wraps(function)
    def call(*args, **options):
        _signature(path).bind(*args[skipped:], **options)
        return function(*args, **options)

    return call


def like(path):
    """Check the constructor and the public methods of a class."""

    def decorate(cls):
        for name, member in list(vars(cls).items()):
            if name == "__init__":
                cls.__init__ = checked(path, member, 1)
            elif inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, checked(f"{path}.{name}", member))
        return cls

    return decorate
