"""Runs a small composite as the list of kernels that it came to last time.

The kernels and their order are those of running it as written, so the bits are too. What goes is the
checking and wrapping between them, and every step that depends on shapes alone.
"""

from collections.abc import Callable
from typing import Any

from shaped.core.device import Array
from shaped.core.dispatch import plan, quiet, run_kernel
from shaped.core.modes import compiling, recording, setting, tracer
from shaped.core.op import Kernel, Op, on_kernel_change
from shaped.core.signature import Signature
from shaped.core.value import AnyTensor, Placeholder, Value, wrap

SCRIPTS_PER_FUNCTION = 128
LARGEST_CONSTANT = 4096


class _Slot(Placeholder):
    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        self.number = number


class _Script:
    """A tracer that writes down kernels. Slots hold the arguments, then constants and results as they come."""

    def __init__(self, function: Callable[..., AnyTensor], args: tuple[Any, ...]) -> None:
        self._slots: list[Array] = []
        self._steps: list[tuple[Kernel, int, list[int]]] = []
        traced = [wrap(self._slot(), a._signature) if isinstance(a, Value) else a for a in args]
        self._arity = len(self._slots)
        recorder: Any = self  # A pure function touches no cell.
        with setting(tracer, recorder):
            out = function(*traced)
        self._result, self.signature = self._number(out._data), out._signature

    def _slot(self, constant: Array = None) -> _Slot:
        self._slots.append(constant)
        return _Slot(len(self._slots) - 1)

    def _number(self, data: Array) -> int:
        return (data if isinstance(data, _Slot) else self._slot(data)).number

    def apply(self, op: Op, inputs: tuple[AnyTensor, ...], params: tuple[Any, ...], result: Signature) -> Any:
        signatures, arrays = [x._signature for x in inputs], [x._data for x in inputs]
        if result.size <= LARGEST_CONSTANT and not any(isinstance(each, _Slot) for each in arrays):
            return run_kernel(op, signatures, params, arrays)
        operands, target = [*map(self._number, arrays)], self._slot()
        _, fastest, _, plain = plan(op, (params, *signatures))
        self._steps.append((fastest if compiling.get() else plain, target.number, operands))
        return target

    def run(self, arrays: list[Array]) -> Array:
        slots = arrays + self._slots[self._arity :]
        for kernel, target, operands in self._steps:
            if len(operands) == 1:
                slots[target] = kernel(slots[operands[0]])
            elif len(operands) == 2:
                slots[target] = kernel(slots[operands[0]], slots[operands[1]])
            else:
                slots[target] = kernel(*[slots[number] for number in operands])
        return slots[self._result]


def replayed(
    function: Callable[..., AnyTensor], suits: Callable[..., bool], otherwise: Callable[..., AnyTensor]
) -> Callable[..., AnyTensor]:
    """`function`, replayed from its second call with the same signatures and parameters.

    A call that is traced, that autograd must record, or that `suits` declines, goes to `otherwise`.
    """
    scripts: dict[tuple[object, ...], _Script | None] = {}
    on_kernel_change.append(scripts.clear)

    def call(*args: Any) -> AnyTensor:
        if tracer.get() is not None:
            return otherwise(*args)
        parts: list[object] = [compiling.get()]
        arrays = []
        for each in args:
            if isinstance(each, Value):
                if each._record is not None and recording.get():
                    return otherwise(*args)
                arrays.append(each._data)
                each = each._signature
            parts.append(each)
        script = scripts.get(key := tuple(parts))
        if script is None:
            if key not in scripts or not suits(*args):
                if len(scripts) >= SCRIPTS_PER_FUNCTION:
                    scripts.clear()
                scripts[key] = None
                return otherwise(*args)
            script = scripts[key] = _Script(function, args)
        return wrap(quiet.copy().run(script.run, arrays), script.signature)

    return call
