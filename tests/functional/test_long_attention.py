"""Attention in blocks gives what PyTorch does, in memory that is linear in the length."""

import re

import numpy as np
import pytest
import torch

import shaped as sh
from shaped.functional import attention_bands

ROWS, COLUMNS = 37, 41


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(attention_bands, "BLOCK_ROWS", 2)
    monkeypatch.setattr(attention_bands, "BLOCKS_FROM", 8)


def operands(*mask):
    shapes = [(2, 4, ROWS, 3), (2, 2, COLUMNS, 3), (2, 2, COLUMNS, 5), *mask]
    return tuple(
        [sh.normal(shape, dtype=sh.f64, generator=sh.Generator(at)) for at, shape in enumerate(shapes)]
    )


@pytest.mark.parametrize(
    ("mask", "is_boolean", "causal"),
    [
        (None, False, True),
        ((ROWS, COLUMNS), True, False),
        ((2, 1, 1, COLUMNS), False, True),
        ((4, ROWS, 1), False, True),
    ],
)
def test_against_pytorch(mask, is_boolean, causal, small_blocks):
    def ours(given):
        masks = [x > -1 if is_boolean else x for x in given[3:]]
        return (
            sh.scaled_dot_product_attention(*given[:3], *masks, is_causal=causal, enable_gqa=True).sin().sum()
        )

    given = operands(*[mask] if mask else [])
    theirs = [torch.tensor(x.numpy(), requires_grad=True) for x in given]
    added = torch.full((ROWS, COLUMNS), -np.inf if causal else 0, dtype=torch.float64).triu(1)
    for x in theirs[3:]:
        added = added + (x * 0 + torch.where(x > -1, 0, -np.inf) if is_boolean else x)
    loss = torch.nn.functional.scaled_dot_product_attention(*theirs[:3], added, enable_gqa=True).sin().sum()
    value, gradients = (sh.jit if is_boolean else sh.no_compile())(sh.value_and_grad(ours))(given)
    for found, wanted in zip((value, *gradients), (loss, *torch.autograd.grad(loss, theirs)), strict=True):
        np.testing.assert_allclose(found.numpy(), wanted.detach().numpy(), atol=1e-9)


def test_dropout_and_higher_derivatives_do_not_depend_on_blocks(request):
    def results():
        def loss(given):
            options = {"dropout_p": 0.3, "is_causal": True, "enable_gqa": True, "generator": generator}
            return sh.scaled_dot_product_attention(*given, **options).sin().sum()

        generator = sh.Generator(0)
        with sh.no_compile():
            return sh.grad(lambda given: sh.grad(loss)(given)[0].square().sum())(operands())

    whole = results()
    request.getfixturevalue("small_blocks")
    for found, wanted in zip(results(), whole, strict=True):
        np.testing.assert_allclose(found.numpy(), wanted.numpy(), atol=1e-9)


def test_under_vmap_and_scan(request):
    def attend(x):
        return sh.scaled_dot_product_attention(x, x, x, is_causal=True)

    x = operands()[0]
    once, wanted = attend(x).numpy(), attend(attend(x)).numpy()
    request.getfixturevalue("small_blocks")
    x = x[:1]
    np.testing.assert_allclose(sh.jit(sh.vmap(attend))(x).numpy(), once[:1], atol=1e-9)
    twice = sh.jit(lambda x: sh.scan(lambda h, _: (attend(h), ()), x, sh.arange(2))[0])
    np.testing.assert_allclose(twice(x).numpy(), wanted[:1], atol=1e-9)
    assert "scan" not in twice.explain().partition("Compiled for")[0]


def test_lengths_that_vary(small_blocks):
    step = sh.jit(sh.grad(lambda x: sh.scaled_dot_product_attention(x, x, x, is_causal=True).sin().sum()))
    for length in (40, 45, 64):
        theirs = torch.randn(2, length, 3, requires_grad=True)
        torch.nn.functional.scaled_dot_product_attention(
            theirs, theirs, theirs, is_causal=True
        ).sin().sum().backward()
        np.testing.assert_allclose(step(sh.tensor(theirs.detach().numpy())).numpy(), theirs.grad, atol=1e-4)


def test_no_temporary_holds_all_scores():
    step = sh.jit(sh.grad(lambda x: sh.scaled_dot_product_attention(x, x, x, dropout_p=0.1).sin().sum()))
    step(sh.normal((2, 4096, 8)))
    size, unit = re.search(r"([\d.]+) (\w+) of shared temporaries", step.explain()).groups()
    assert unit == "KiB" or (unit == "MiB" and float(size) < 8)  # The scores would take 128.
