"""`apply`: check a call, then run it or trace it, and record it for autograd."""

from contextvars import Context
from functools import partial
from typing import Any

import numpy as np

from shaped.core.device import CPU, Array, numpy_dtype
from shaped.core.modes import compiling, recording, tracer
from shaped.core.native import LARGEST_TABULATED, NATIVE_FROM, native_runner
from shaped.core.op import Kernel, Op, Plan
from shaped.core.scripts import Call, Script
from shaped.core.signature import Signature, signature
from shaped.core.sizes import is_dynamic
from shaped.core.value import AnyTensor, Record, wrap
from shaped.dtypes import accumulator
from shaped.errors import DeviceError

PLANS_PER_OP = 512

# Kernels run in a copy of this context: infinities and NaN are results, not warnings, and entering
# `np.errstate` on each call would cost more than a small kernel does.
quiet = Context()
quiet.run(np.seterr, all="ignore")


def apply(op: Op, inputs: tuple[AnyTensor, ...], *params: Any) -> AnyTensor:
    """The result of a primitive. `params` are its hashable arguments that are not tensors."""
    active = tracer.get()
    # Small eager ops spend most of their time here, so the two common arities avoid loops.
    if len(inputs) == 2:
        x, y = inputs
        key: tuple[Any, ...] = (params, x._signature, y._signature)
        result, fastest, differentiable, plain = op.plans.get(key) or plan(op, key)
        tracked = x._record or y._record
        kernel = fastest if fastest is plain or compiling.get() else plain
        data = quiet.copy().run(kernel, x._data, y._data) if active is None else None
    elif len(inputs) == 1:
        x = inputs[0]
        key = (params, x._signature)
        result, fastest, differentiable, plain = op.plans.get(key) or plan(op, key)
        tracked = x._record
        kernel = fastest if fastest is plain or compiling.get() else plain
        data = quiet.copy().run(kernel, x._data) if active is None else None
    else:
        key = (params, *[x._signature for x in inputs])
        result, fastest, differentiable, plain = op.plans.get(key) or plan(op, key)
        tracked = next((x._record for x in inputs if x._record), None)
        kernel = fastest if fastest is plain or compiling.get() else plain
        data = quiet.copy().run(kernel, *[x._data for x in inputs]) if active is None else None
    if active is not None:
        data = active.apply(op, inputs, params, result)
    if tracked and differentiable and recording.get():
        return wrap(data, result, Record(op, tuple([x._snapshot() for x in inputs]), params))
    return wrap(data, result)


def plan(op: Op, key: tuple[Any, ...]) -> Plan:
    """Run the shape rule and choose the kernel, once for each `(params, *signatures)`."""
    params, *signatures = key
    device = signatures[0].device
    for other in signatures:
        if other.device is not device:
            raise DeviceError(
                f"cannot {op.name} tensors on {device} and {other.device}: move one with .to(device)"
            )
    inferred: Any = op.rule(*signatures, *params)
    result = signature(inferred.dtype, tuple(inferred.shape), getattr(inferred, "device", device))
    if is_dynamic(result.size, *[each.size for each in signatures]):
        # It is being traced, and all choices among kernels would add guards.
        generic = bind(op, signatures, params, result, result.device.xp, specialises=False)
        return result, generic, result.dtype.kind == "float", generic
    fastest = kernel = bind(op, signatures, params, result, result.device.xp)
    is_large = op.work is not None and op.work(result, *signatures, *params) >= NATIVE_FROM
    is_lacking = result.device is device and device.lacks(op, signatures, params, result)
    if (is_lacking or (is_large and device is CPU)) and not op.alternative(signatures, params):
        fastest = partial(_natively, op, signatures, params)
        # Compiled code only finds a fault. It takes the library's kernel to raise it.
        if is_lacking and not (op.may_raise and op.may_raise(*signatures, *params)):
            kernel = fastest
    elif can_be_tabulated(op, [result, *signatures]):
        fastest = _counted(
            op, key, Call(kernel, partial(bind, op, signatures, params, result), range(len(key) - 1))
        )
    if len(op.plans) >= PLANS_PER_OP:
        op.plans.clear()
    made = op.plans[key] = (result, fastest, result.dtype.kind == "float", kernel)
    return made


def can_be_tabulated(op: Op, signatures: list[Signature]) -> bool:
    is_small = all(each.device is CPU and 0 < each.size <= LARGEST_TABULATED for each in signatures)
    return is_small and not op.foreign and not op.alternatives


def _counted(op: Op, key: tuple[Any, ...], call: Call) -> Kernel:
    def use(kernel: Kernel) -> None:
        if (found := op.plans.get(key)) and found[3] is call.kernel:
            op.plans[key] = (found[0], kernel, *found[2:])

    return Script((), [call], [len(call.operands)], use, call.kernel).counted


def is_compiled(kernel: Kernel) -> bool:
    return isinstance(kernel, partial) and kernel.func is _natively


def run_kernel(op: Op, signatures: list[Signature], params: tuple[Any, ...], arrays: list[Array]) -> Array:
    """What the array library computes, for callers that hold bare arrays."""
    key = (params, *signatures)
    return quiet.copy().run((op.plans.get(key) or plan(op, key))[3], *arrays)


def _natively(op: Op, signatures: list[Signature], params: tuple[Any, ...], *arrays: Array) -> Array:
    return native_runner()(_applied, (op, params, *map(wrap, arrays, signatures)))[0]._data


def _applied(op: Op, params: tuple[Any, ...], *inputs: AnyTensor) -> AnyTensor:
    return apply(op, inputs, *params)


def bind(
    op: Op,
    signatures: list[Signature],
    params: tuple[Any, ...],
    result: Signature,
    xp: Any,
    specialises: bool = True,
) -> Kernel:
    """The kernel as a function of the arrays alone, which returns an array of the result's dtype."""
    kernel = op.alternative(signatures, params) or op.kernel
    wide = [numpy_dtype(accumulator(each.dtype)) for each in signatures]
    stored = numpy_dtype(result.dtype)

    def widened(*arrays: Array) -> Array:
        arguments = [array.astype(dtype, copy=False) for array, dtype in zip(arrays, wide, strict=True)]
        return xp.asarray(kernel(xp, *arguments, *params)).astype(stored, copy=False)

    if op.widens and any(accumulator(each.dtype) is not each.dtype for each in signatures):
        return widened
    if not result.shape:  # NumPy gives a scalar, not an array, at rank 0
        return lambda *arrays: xp.asarray(kernel(xp, *arrays, *params))
    if specialises and op.specialise and kernel is op.kernel:
        return op.specialise(xp, *signatures, *params)
    if params:
        return lambda *arrays: kernel(xp, *arrays, *params)
    return partial(kernel, xp)
