"""The same program in PyTorch, in f64 and i64.

Each step starts from eager's values, so it is judged alone, and gradients take the same branches.
"""

import numpy as np
import torch

import shaped as sh
from shaped.core.device import numpy_dtype
from tests.compiler.fuzz.running import differentiated, weights


class _Replaced(torch.autograd.Function):
    @staticmethod
    def forward(context, x, value):
        return value

    @staticmethod
    def backward(context, grad):
        return grad, None


def _converted(variable):
    wide = np.float64 if variable.is_float else np.bool_ if variable.dtype is sh.boolean else np.int64
    return torch.from_numpy(np.array(variable.value.numpy(), wide, order="C"))


def _is_comparable(step, values):
    if step.theirs is None or any(x.dtype is sh.u64 and (values[x.name] < 0).any() for x in step.operands):
        return False
    return not step.tame or all(values[x.name].isfinite().all() for x in step.operands)


def expected(program):
    """PyTorch's value of each step that it has, and its gradients if all is finite and it has every step."""
    values = {each.name: _converted(each) for each in program.inputs}
    leaves = {each.name: values[each.name].requires_grad_() for each in differentiated(program)}
    found, is_whole = {}, True
    for step in program.steps:
        if step.value is None:
            return found
        ours = _converted(step)
        if _is_comparable(step, values):
            theirs = eval(step.theirs, {"torch": torch, "F": torch.nn.functional, **values})
            with np.errstate(all="ignore"):
                found[step.name] = theirs.detach().numpy().astype(numpy_dtype(step.dtype))
            ours = _Replaced.apply(theirs, ours) if theirs.requires_grad else ours
        else:
            is_whole = False
        values[step.name] = ours
    loss = sum((values[x.name] * torch.tensor(weights(x))).sum() for x in program.results if x.is_float)
    if (
        is_whole
        and getattr(loss, "requires_grad", False)
        and all(x.isfinite().all() for x in values.values())
    ):
        gradients = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
        # Where any step is narrower than f64, our gradients overflow beyond f32.
        is_wide = all(x.dtype is sh.f64 for x in program.variables if x.is_float)
        if all((each if is_wide else each.float()).isfinite().all() for each in gradients):
            found |= {f"d{name}": each.numpy() for name, each in zip(leaves, gradients, strict=True)}
    return found
