"""Has the interpreter report the frames and instructions that this thread runs."""

import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Listener(Protocol):
    def enter(self, frame: FrameType) -> bool:
        """A frame starts or resumes. The answer says whether to report its instructions and its result."""

    def step(self, frame: FrameType, offset: int) -> None:
        """An instruction is about to run."""

    def leave(self, frame: FrameType, result: object) -> None:
        """A frame returns or yields."""

    def lose(self) -> None:
        """Something else, such as a debugger, has taken the hook."""


if sys.version_info < (3, 12):

    def listening(listener: Listener, function: Callable[[], T]) -> T:
        def local(frame: FrameType, event: str, result: object) -> Any:
            if event == "opcode":
                listener.step(frame, frame.f_lasti)
            elif event == "return":
                listener.leave(frame, result)
            return local

        def entered(frame: FrameType, event: str, _: object) -> Any:
            if not listener.enter(frame):
                return None
            frame.f_trace_lines, frame.f_trace_opcodes = False, True
            return local

        def run() -> T:
            before = sys.gettrace()
            sys.settrace(entered)
            try:
                return function()
            finally:
                if sys.gettrace() is entered:
                    sys.settrace(before)
                else:
                    listener.lose()

        # At a debugger's prompt, hooks are otherwise off.
        return sys.call_tracing(run, ())

else:
    # `sys.settrace` would do too, but any thread that is not traced can switch its instruction events off.
    _EVENTS = sys.monitoring.events
    _ENTERING = (_EVENTS.PY_START, _EVENTS.PY_RESUME, _EVENTS.PY_THROW)
    _listeners: dict[int, Listener] = {}
    _reported: dict[int, CodeType] = {}
    _lock = threading.Lock()
    _tool: int | None = None

    def _entered(code: CodeType, *_: object) -> None:
        listener = _listeners.get(threading.get_ident())
        if listener is not None and listener.enter(sys._getframe(1)):
            assert _tool is not None
            events = _EVENTS.INSTRUCTION | _EVENTS.PY_RETURN | _EVENTS.PY_YIELD
            _reported[id(code)] = code
            sys.monitoring.set_local_events(_tool, code, events)

    def _stepped(code: CodeType, offset: int) -> None:
        if (listener := _listeners.get(threading.get_ident())) is not None:
            listener.step(sys._getframe(1), offset)

    def _left(code: CodeType, offset: int, result: object) -> None:
        if (listener := _listeners.get(threading.get_ident())) is not None:
            listener.leave(sys._getframe(1), result)

    def _claimed() -> int | None:
        """A number for our events. Those below 3, and 5, are meant for debuggers, profilers and the like."""
        tool = next((each for each in (4, 3) if sys.monitoring.get_tool(each) is None), None)
        if tool is not None:
            sys.monitoring.use_tool_id(tool, "shaped")
            callbacks: dict[int, Callable[..., None]] = dict.fromkeys(_ENTERING, _entered)
            callbacks |= {_EVENTS.INSTRUCTION: _stepped, _EVENTS.PY_RETURN: _left, _EVENTS.PY_YIELD: _left}
            for event, callback in callbacks.items():
                sys.monitoring.register_callback(tool, event, callback)
        return tool

    def listening(listener: Listener, function: Callable[[], T]) -> T:
        global _tool
        thread = threading.get_ident()
        with _lock:
            tool = _tool = _tool or _claimed()
            if tool is not None:
                before, _listeners[thread] = _listeners.get(thread), listener
                sys.monitoring.set_events(tool, sum(_ENTERING))
        if tool is None:
            listener.lose()
            return function()
        try:
            # At a debugger's prompt, hooks are otherwise off.
            return sys.call_tracing(function, ())
        finally:
            del _listeners[thread]
            with _lock:
                if before is not None:
                    _listeners[thread] = before
                if not _listeners:  # Eager code runs at full speed again.
                    sys.monitoring.set_events(tool, 0)
                    while _reported:
                        sys.monitoring.set_local_events(tool, _reported.popitem()[1], 0)
