"""Runs a function, and notes all the Python state that its code reads or changes."""

import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, MethodWrapperType
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from shaped.core.traced_size import TracedSize
from shaped.core.value import Value
from shaped.errors import TraceError
from shaped.jitted.guards import frames, natives, places
from shaped.jitted.guards.hooks import listening
from shaped.jitted.guards.instructions import Access, accesses, variable_count
from shaped.jitted.guards.log import Log
from shaped.jitted.guards.natives import inherited, native_base
from shaped.jitted.guards.origins import SEARCH, Origin, is_ours, origin_of
from shaped.jitted.guards.reading import Reader, is_stateless
from shaped.tensors import Tensor

_CACHE: Any = type(cache(id))
# Operators on these only move their items about.
_JOINED = (list, tuple, dict, int)
_ROLES = {
    id(function): role
    for role in ("REPORTING", "INERT", "BY_NAME", "BY_KEY", "OF_LAYOUT", "SHALLOW", "COPYING")
    for function in getattr(natives, role)
}


class _NeedsInts(TraceError):
    """A dynamic size cannot pass for an int here, so the function must be traced with constant ones."""


class _Running(NamedTuple):
    """A frame. It has `accesses` if it is watched."""

    origin: Origin
    accesses: dict[int, Access] | None


_SILENT, _UNKNOWN = _Running(Origin.SILENT, None), _Running(Origin.WRAPPER, None)


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


class Watch:
    """After `run`, `doubt` says what the function did that cannot be proved to repeat, if it did anything such."""

    def __init__(self) -> None:
        self.log = Log(self._line)
        self.read = Reader(self.log, self._distrust)
        self.doubt: str | None = None
        # The cached functions that were called, each with its arguments and its count of misses before.
        self.caches: list[tuple[Any, tuple[object, ...], int]] = []
        # Each search of a module, with the modules that it went through, outermost first.
        self.searches: list[tuple[Any, list[ref[Any]]]] = []
        # Among these are all the tensors that the function made and that are still alive.
        self.tensors: list[ref[Any]] = []
        self._frames: dict[int, _Running] = {}
        self._frame: FrameType | None = None
        self._origins: dict[int, tuple[CodeType, Origin]] = {
            id(_call.__code__): (_call.__code__, Origin.STATEFUL)
        }
        self._accesses: dict[int, dict[int, Access]] = {}
        self._own_cells: set[int] = set()
        # The frames whose present instruction runs native code that looks inside what Python gives back to it.
        self._consuming: dict[int, int] = {}

    def run(self, function: Callable[..., Any], args: Any = (), kwargs: Any = None) -> Any:
        # A collection would run the finalizers of objects that have nothing to do with the function.
        collects = gc.isenabled()
        gc.disable()
        collections = gc.get_stats()
        try:
            return listening(self, partial(_call, function, args, kwargs or {}))
        finally:
            self._frame = None
            # With no collection, all that it made is in the youngest generation. The rest can be millions.
            young = gc.get_objects(0 if gc.get_stats() == collections else None)
            self.tensors += [ref(each) for each in young if type(each) is Tensor]
            del young
            if collects:
                gc.enable()

    def taken_apart(self, container: object) -> None:
        """Note that the result holds a container, whose items and fields are copied from it."""
        self.read.items(container)
        self.read.attributes(container, of_class=False)

    def enter(self, frame: FrameType) -> bool:
        if self.doubt:
            return False
        code, caller = frame.f_code, self._frames.get(id(frame.f_back), _UNKNOWN)
        known = self._origins.get(id(code))
        if known is None:
            module = str(frame.f_globals.get("__name__"))
            known = self._origins[id(code)] = (code, origin_of(module, code.co_name))
        origin = known[1]
        if code is not _call.__code__ and (origin is Origin.SILENT or caller is _SILENT):
            self._frames[id(frame)] = _SILENT
            if code.co_name == SEARCH and caller is not _SILENT:
                self._attempt(frame, self._searched, frame)
            return False
        if (
            origin is Origin.USER
            or origin is Origin.STATEFUL
            or (origin is Origin.STANDARD and caller.accesses)
        ):
            if id(code) not in self._accesses:
                self._accesses[id(code)] = accesses(code)
            self._frames[id(frame)] = _Running(origin, self._accesses[id(code)])
            self._attempt(frame, self._started, frame, origin)
            return True
        self._frames[id(frame)] = _Running(origin, None)
        if origin is Origin.PURE and (caller.accesses is not None or caller.origin is Origin.WRAPPER):
            self._attempt(frame, self._handed_over, frame, caller)
        return False

    def step(self, frame: FrameType, offset: int) -> None:
        watched = self._frames.get(id(frame), _UNKNOWN).accesses
        if watched and offset in watched and not self.doubt:
            self._attempt(frame, self._access, frame, watched[offset])

    def leave(self, frame: FrameType, result: object) -> None:
        if is_stateless(type(result)) or self.doubt or self._frames.get(id(frame), _UNKNOWN).accesses is None:
            return
        back = frame.f_back
        caller = self._frames.get(id(back), _UNKNOWN)
        is_consumed = back is not None and self._consuming.get(id(back)) == back.f_lasti
        if is_consumed or (caller.origin in (Origin.PURE, Origin.STANDARD) and caller.accesses is None):
            self._attempt(frame, self.read.contents, result)
        elif frame.f_code.co_name == "__iter__":
            self._attempt(frame, self.read.items, result)

    def lose(self) -> None:
        self.doubt = self.doubt or "a debugger or another tool kept jit from watching it"

    def _attempt(self, frame: FrameType, action: Callable[..., object], *arguments: object) -> None:
        self._frame = frame
        try:
            action(*arguments)
        except _NeedsInts:
            raise
        except Exception as error:  # The instruction itself is likely to raise next, in its own words.
            self._give_up(f"jit cannot follow it ({type(error).__name__}: {error})")
        finally:
            self._frame = None

    def _give_up(self, reason: str) -> None:
        self.doubt = self.doubt or f"{reason}{self._line()}"

    def _distrust(self, function: object) -> None:
        self._give_up(f"it calls {natives.name_of(function)}, which may not give the same again")

    def _line(self) -> str:
        """The user's own line, which is the innermost one outside installed packages, if there is one."""
        frame, found = self._frame, ""
        while frame is not None and frame.f_code is not _call.__code__:
            if self._frames.get(id(frame), _UNKNOWN).origin is Origin.USER:
                path = frame.f_code.co_filename
                found = f", at {os.path.basename(path)}:{frame.f_lineno}"
                if "-packages" not in path:
                    break
            frame = frame.f_back
        return found

    def _started(self, frame: FrameType, origin: Origin) -> None:
        code = frame.f_code
        if code.co_cellvars:
            self._own_cells.update(
                frames.addresses(frame, range(variable_count(code) - len(code.co_freevars)))
            )
        if code.co_name.startswith("__") and code.co_argcount:
            # An operator or a built-in may have found this method, and no instruction names it.
            for owner in frames.arguments(frame)[:1]:
                self.read.method(owner, code.co_name)
        if origin is Origin.USER:
            function = frames.function_of(frame)
            label = f"the code of {code.co_qualname}"
            self.log.note(places.ATTRIBUTE, function, "__code__", label)
            if function.__defaults__:
                self.log.note(places.ATTRIBUTE, function, "__defaults__", label)
            self.read.items(function.__kwdefaults__)

    def _searched(self, frame: FrameType) -> None:
        search, root = frames.function_of(frame), frames.arguments(frame)[0]
        parts = [part for _, part in search(root)[0] if not isinstance(part, Value)]
        self.searches.append((search, [*map(ref, parts)]))

    def _handed_over(self, frame: FrameType, caller: _Running) -> None:
        """Pure code may read all of its arguments."""
        if caller.accesses is not None or self._is_entry(frame):
            self.read.contents(*frames.arguments(frame), opening=self.read.fields)

    def _is_entry(self, frame: FrameType) -> bool:
        """Whether a wrapper calls this function for watched code, and not the compiler for pure code."""
        back = frame.f_back
        while back is not None and (running := self._frames.get(id(back), _UNKNOWN)).origin is Origin.WRAPPER:
            back = back.f_back
        return back is not None and running.accesses is not None

    def _access(self, frame: FrameType, access: Access) -> None:
        read, (use, slots, name, keywords) = self.read, access
        is_library = self._frames[id(frame)].origin is Origin.STATEFUL
        if use == "variable":
            # What the library defines stays put, and each place that is watched costs every call some time.
            if not is_library or not _is_definition(frame.f_globals.get(name, len)):
                read.variable(frame.f_globals, frame.f_builtins, name)
            return
        operands = frames.objects(frame, slots)
        if use == "attribute":
            if not is_library or not _is_definition(operands[0]):
                read.attribute(operands[0], name)
        elif use == "call":
            end = len(operands) - len(keywords)
            self._called(
                frame, operands[0], operands[1:end], dict(zip(keywords, operands[end:], strict=True))
            )
        elif use == "unpacked_call":
            function, args, *kwargs = operands
            read.items(*kwargs or [None])
            self._called(frame, function, list(read.items(args)), dict(*kwargs))
        elif use == "cell":
            if id(operands[0]) not in self._own_cells:
                self.log.note(places.CELL, operands[0], None, f"variable {name}")
        elif use in ("item", "written"):
            container, *key = operands
            (read.item if use == "item" else read.written)(container, slice(*key) if key[1:] else key[0])
        elif use == "truth":
            read.size(operands[0], places.TRUTH)
        elif use == "items" or (use == "operator" and all(type(each) in _JOINED for each in operands)):
            for each in operands:
                read.items(each)
        elif use == "member":
            read.member(*operands)
        elif use == "inherited":
            read.inherited(operands[0], name)
        elif use == "pattern":
            read.attributes(operands[0])
        elif use in ("contents", "operator"):
            self._consume(frame, operands)
        else:
            self._give_up(f"jit does not know this Python's instruction {name}")

    def _consume(self, frame: FrameType, values: Sequence[object], reflecting: bool = False) -> None:
        self._consuming[id(frame)] = frame.f_lasti
        self.read.contents(*values, opening=self.read.attributes if reflecting else None)

    def _called(self, frame: FrameType, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """What Python functions do is seen when they run. This is about all other callables."""
        kind = type(function)
        if kind is FunctionType:
            return
        method = inherited(kind, "__call__", None)
        if kind is MethodType:
            self._called(frame, function.__func__, [function.__self__, *args], kwargs)
        elif (
            not natives.is_frozen(kind)
            and native_base(kind) in (object, type)
            and method is not type.__call__
        ):
            self.read.method(function, "__call__")
            if method is not None and not hasattr(type(method), "__get__"):
                self._called(frame, method, args, kwargs)
        elif isinstance(function, partial):
            self.read.items(function.keywords)
            self._called(frame, function.func, [*function.args, *args], function.keywords | kwargs)
        elif kind is _CACHE:
            self._cached(function, args, kwargs)
        elif isinstance(function, type) and id(function) not in _ROLES:
            for name in ("__new__", "__init__"):
                if not is_ours(function.__module__):
                    self.read.attribute(function, name)
            if (base := native_base(function)) is not object:
                self._native(frame, base, [*args, *kwargs.values()])
        elif kind in (BuiltinFunctionType, MethodWrapperType) and _is_bound(function):
            owner = function.__self__
            unbound = inherited(native_base(type(owner)), function.__name__, function)
            self._native(frame, unbound, [owner, *args, *kwargs.values()])
        else:
            self._native(frame, function, [*args, *kwargs.values()])

    def _cached(self, function: Any, args: Sequence[object], kwargs: dict[str, object]) -> None:
        origin = origin_of(str(function.__module__))
        if origin is Origin.STATEFUL:
            code = function.__wrapped__.__code__
            self._origins[id(code)] = (code, Origin.PURE)
        elif origin in (Origin.USER, Origin.STANDARD):
            self.caches.append((function, (tuple(args), tuple(kwargs.items())), function.cache_info().misses))

    def _native(self, frame: FrameType, function: Any, args: Sequence[Any]) -> None:
        read, role = self.read, _ROLES.get(id(function))
        if role == "INERT":
            is_users = self._frames[id(frame)].origin is Origin.USER
            if is_users and function is type and type(args[0]) is TracedSize and args[0].scope.is_open:
                raise _NeedsInts(f"it takes the type() of a size{self._line()}")
            return
        if role == "REPORTING":
            if any(isinstance(each, io.IOBase) and not natives.is_console(each) for each in args):
                self._give_up("it prints to a file")
        elif function is len or function is bool:
            for each in args:
                read.size(each, places.LENGTH if function is len else places.TRUTH)
        elif role == "BY_NAME":
            read.attribute(args[0], args[1])
        elif function is vars and args:
            read.attribute(args[0], "__dict__")
        elif role == "BY_KEY":
            read.item(args[0], args[1])
        elif role == "COPYING":
            read.attributes(args[0], of_class=False)
        elif role == "OF_LAYOUT" and isinstance(args[0], np.ndarray):
            read.layout(args[0])
        elif role == "SHALLOW":
            for each in args[:1] if function in (list.append, list.insert) else args:
                read.items(each)
        elif natives.is_pure(function) and function is not vars:
            self._consume(frame, [function, *args], any(map(natives.reflects, [function, *args])))
        else:
            self._distrust(function)


def _is_definition(value: object) -> bool:
    return isinstance(value, FunctionType | type | BuiltinFunctionType | type(sys) | _CACHE)


def _is_bound(function: Any) -> bool:
    return not isinstance(function.__self__, type | type(sys) | None)
