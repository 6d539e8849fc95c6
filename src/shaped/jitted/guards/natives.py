"""What is known of code and objects that are not written in Python, and so cannot be watched."""

import builtins
import ctypes
import operator
import re
import sys
import types
import warnings
from collections import OrderedDict, deque
from collections.abc import Callable
from functools import lru_cache
from types import BuiltinFunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

from shaped.jitted.guards.origins import package_of

T = TypeVar("T")

# Their functions compute from their arguments alone.
_PURE_PACKAGES = frozenset(
    """builtins math cmath operator _operator itertools functools _functools collections _collections
    _bisect _heapq _struct _json _sre re _string unicodedata _statistics _abc typing _typing types
    _contextvars weakref _weakref numpy ml_dtypes""".split()  # noqa: SIM905
)
_PURE = frozenset(
    {"posix.fspath", "nt.fspath", "sys.intern", "sys.exc_info", "sys.exception", "_thread.RLock"}
)
_IMPURE = frozenset(
    """builtins.input builtins.breakpoint builtins.locals builtins.dir numpy.fromfile numpy.ndarray.tofile
    numpy.ndarray.dump numpy.datetime64""".split()  # noqa: SIM905
)

# They only report, so they run while a function is traced and are left out of its compiled form.
REPORTING = (print, warnings.warn)
# They look at no state of their arguments.
INERT = (isinstance, issubclass, type, id, callable, super, slice, builtins.__build_class__, object.__init__)
# They take an object, and the name of an attribute.
BY_NAME = (
    *(getattr, hasattr, setattr, delattr),
    *(object.__getattribute__, object.__setattr__, object.__delattr__),
)
# They take a container, and a key.
BY_KEY = (
    *(dict.get, dict.__getitem__, dict.__contains__, dict.setdefault, dict.__setitem__),
    *(list.__getitem__, operator.getitem),
)
# They look at the shape and strides of an array, and give at most a view of it.
OF_LAYOUT = (np.shape, np.ndim, np.size, np.ndarray.transpose, np.ndarray.squeeze, np.ndarray.swapaxes)
# They move a container's items, and look inside none of them.
SHALLOW = (
    *(list, tuple, zip, enumerate, reversed, iter, next, list.append, list.extend, list.insert, list.copy),
    *(dict.keys, dict.values, dict.items, dict.copy, OrderedDict.keys, OrderedDict.values, OrderedDict.items),
    *(list.pop, list.reverse, dict, dict.update, dict.pop, deque.append, deque.pop, deque.popleft),
)
# They copy the attributes of an object.
COPYING = (object.__getstate__, object.__reduce_ex__, object.__reduce__)

IMMUTABLE = (
    *(int, float, complex, str, bytes, type(None), type(...), type(NotImplemented), range),
    *(
        np.generic,
        np.dtype,
        np.ufunc,
        re.Pattern,
        types.CodeType,
        types.GenericAlias,
        types.UnionType,
        BaseException,
    ),
)

_HEAP, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_lookup = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.py_object)(
    ("_PyType_Lookup", ctypes.pythonapi)
)


def inherited(kind: type, name: str, default: object) -> Any:
    """What a class or its bases hold under a name, with no descriptor run."""
    address = _lookup(kind, name)
    return ctypes.cast(address, ctypes.py_object).value if address else default


def is_frozen(kind: type) -> bool:
    """Whether the attributes of a class can never be set."""
    return bool(kind.__flags__ & _IMMUTABLE_TYPE or not kind.__flags__ & _HEAP)


def per_class(function: Callable[[type], T]) -> Callable[[type], T]:
    return lru_cache(maxsize=1024)(function)


@per_class
def native_base(kind: type) -> type:
    """The first of a class and its bases whose instances hold native state, or `object`."""
    for base in kind.__mro__:
        is_native = is_frozen(base) or isinstance(vars(base).get("__new__"), BuiltinFunctionType)
        if is_native and base.__basicsize__ > object.__basicsize__:
            return base
    return object


def name_of(function: Any) -> str:
    """A native function, method, class or callable object under its module's name."""
    owner = getattr(function, "__objclass__", getattr(function, "__self__", None))
    module = getattr(function, "__module__", None)
    if module is None:
        module = owner.__name__ if isinstance(owner, ModuleType) else _class_of(owner).__module__
    return f"{module}.{getattr(function, '__qualname__', type(function).__name__)}"


def is_pure(function: Any) -> bool:
    """Whether it reads and changes nothing but its arguments, the object that it is bound to among them."""
    if isinstance(function, np.ufunc):
        return True
    name = name_of(function)
    if name.startswith("numpy.random."):  # Its functions share one hidden generator.
        return isinstance(function, type) or "." in function.__qualname__ or name.endswith(".default_rng")
    return name in _PURE or (package_of(name) in _PURE_PACKAGES and name not in _IMPURE)


def reflects(value: object) -> bool:
    """Whether native code that is given this may read other arguments' attributes by name."""
    if isinstance(value, str):
        return re.search(r"\{\w*[.\[]", value) is not None
    return type(value) in (operator.attrgetter, operator.methodcaller) or any(
        value is each for each in (*BY_NAME, vars)
    )


def is_console(value: object) -> bool:
    return any(value is each for each in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__))


def _class_of(owner: object) -> type:
    return native_base(owner if isinstance(owner, type) else type(owner))
