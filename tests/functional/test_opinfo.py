"""PyTorch's own samples agree in values and gradients, eagerly and compiled.

By default a few samples of each op are compiled. Set SHAPED_ALL_SAMPLES=1 to run and compile them all.
"""

import os
import re
import warnings
from random import Random

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

import shaped as sh
from tests.functional.opinfo_cases import CASES, COMPARED, EAGER_ONLY, NotShared, is_costly

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from torch.testing._internal.common_methods_invocations import op_db

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

EVERYTHING = bool(os.environ.get("SHAPED_ALL_SAMPLES"))
INFOS = {"/".join(filter(None, (info.name, info.variant_test_name))): info for info in op_db}
TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-4, torch.int64: 0}
COMPILED_SAMPLES = {torch.float64: 1, torch.float32: 2, torch.int64: 1}

# What `shaped` refuses on purpose and PyTorch allows. docs/pytorch.md has a row for each.
REFUSALS = re.compile(
    "|".join(
        [
            r"add an axis with \[:, None\]",
            r"out of range for rank 0",
            r"a loss needs equal shapes",
            r"dtypes never promote",
            r"it needs floats|cannot apply div to",
            r"the scalar does not fit",
            r"(the mask|the bound) .* does not broadcast",
            r"cannot apply (gather|scatter|scatter_add) to .*(differ on axis|must have shape|needs the rank)",
            r"cannot apply squeeze",
            r"cannot raise integers to a negative power",
            r"the shape of its result depends on the data",
        ]
    )
)


def results(name, op, args, kwargs):
    result = op(*args, **kwargs)
    if isinstance(result, bool):
        result = torch.tensor(result)
    if isinstance(result, torch.Tensor) and result.is_complex():
        result = torch.view_as_real(result.resolve_conj())
    listed = list(result) if isinstance(result, tuple | list) else [result]
    return COMPARED[name](*listed) if name in COMPARED else listed


def compare(name, sample, dtype, transform, device):
    sample.kwargs.pop("return_indices", None)
    call, op = ((sample.input, *sample.args), sample.kwargs), CASES[name]
    expected = results(name, INFOS[name], *call)
    leaves, structure = tree_flatten(call)
    tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
    leaves = [
        sh.tensor(x.detach().numpy(), requires_grad=x.requires_grad, device=device)
        if isinstance(x, torch.Tensor)
        else x
        for x in leaves
    ]
    tracked = [i for i, out in enumerate(expected) if out.requires_grad]
    random = np.random.default_rng(0)
    seeds = [random.normal(size=expected[i].shape) for i in tracked]

    def values_and_gradients(args, kwargs, inputs):
        outputs = results(name, op, args, kwargs)
        if not tracked:
            return outputs
        loss = sum(
            (outputs[i] * sh.tensor(seed, outputs[i].dtype, device=device)).sum()
            for i, seed in zip(tracked, seeds, strict=True)
        )
        grads = loss.backward()
        return outputs + [grads[x] for x in inputs if x.requires_grad]

    inputs = [x for x in leaves if isinstance(x, sh.Tensor)]
    found = transform(values_and_gradients)(*tree_unflatten(leaves, structure), inputs)
    if tracked:
        loss = sum((expected[i] * torch.tensor(seed)).sum() for i, seed in zip(tracked, seeds, strict=True))
        expected += torch.autograd.grad(loss, [x for x in tensors if x.requires_grad], materialize_grads=True)
    for position, (got, wanted) in enumerate(zip(found, expected, strict=True)):
        wanted, tolerance = wanted.detach().numpy(), TOLERANCES[dtype]
        scale = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=1)
        message = f"result {position} of {sample.summary()}"
        np.testing.assert_allclose(
            got.numpy(), wanted, tolerance, tolerance * min(scale, 100), err_msg=message, strict=True
        )


def agreeing(name, dtype, transform, count, device="cpu"):
    """How many samples were compared."""
    info = INFOS[name]
    if dtype not in info.supported_dtypes("cpu"):
        return 0
    differentiable = info.supports_autograd and dtype.is_floating_point
    torch.manual_seed(0)
    compared = 0
    samples = list(info.sample_inputs("cpu", dtype, requires_grad=differentiable))
    Random(0).shuffle(samples)
    for sample in samples:
        if compared == count and not EVERYTHING:
            break
        try:
            compare(name, sample, dtype, transform, device)
            compared += 1
        except NotShared:
            pass
        except (ValueError, sh.DTypeError, sh.TraceError) as error:
            if not REFUSALS.search(str(error)):
                raise
    return compared


@pytest.mark.parametrize("name", CASES)
def test_eager(name):
    assert sum(
        agreeing(name, dtype, lambda function: function, 6 if is_costly(name) else 60) for dtype in TOLERANCES
    )


@pytest.mark.parametrize("name", [name for name in CASES if name not in EAGER_ONLY])
def test_compiled(name):
    counts = {torch.float32: 1} if is_costly(name) and not EVERYTHING else COMPILED_SAMPLES
    assert sum(agreeing(name, dtype, sh.jit, count) for dtype, count in counts.items())
