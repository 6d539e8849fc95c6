"""Derivatives, `vmap`, and loops and branches on tensors."""

from dataclasses import dataclass
from functools import partial
from typing import assert_type

import shaped as sh
from shaped import L, Tensor, f32, f64, i64, nn
from typecheck_tests.cases._variables import B, D, K, N, T


@dataclass
class Weights:
    matrix: Tensor
    bias: Tensor


def dot(x: Tensor[f32, D], y: Tensor[f32, D]) -> Tensor[f32]:
    return (x * y).sum()


def error(weights: Weights, x: Tensor) -> Tensor[f32]:
    return (x @ weights.matrix + weights.bias).square().mean()


def total(layer: nn.Linear, x: Tensor) -> Tensor[f32]:
    return layer(x).sum()


def case_gradients(x: Tensor[f32, B, D], w: Tensor[f32, D, K]) -> None:
    assert_type(sh.grad(lambda z: z.sin().sum())(x), Tensor[f32, B, D])
    assert_type(sh.jit(sh.grad(dot))(x[0], x[1]), Tensor[f32, D])
    assert_type(sh.grad(partial(dot, y=x[0]))(x[1]) + x, Tensor[f32, B, D])
    assert_type(sh.grad(sh.grad(lambda z: z * z * z))(x[0, 0]), Tensor[f32])
    assert_type(sh.grad(error)(Weights(w, w[0]), x).bias, Tensor[f32, K])
    assert_type(sh.grad(lambda p: (x @ p["w"]).sum())({"w": w})["w"], Tensor[f32, D, K])
    (loss, logits), slope = sh.value_and_grad(lambda v: ((x @ v).sum(), x @ v), has_aux=True)(w)
    assert_type(loss + logits, Tensor[f32, B, K])
    assert_type(w - 0.1 * slope, Tensor[f32, D, K])
    layer = nn.Linear(x.shape[1], 3)
    assert_type(sh.grad(total)(layer, x)[layer.weight], Tensor[f32, L[3], D])
    assert_type(sh.grad(lambda model: model(x).sum())(layer)[layer.weight], Tensor[f32, L[3], D])
    sh.grad(lambda z: z.sum(0))(x)  # error: [shape] cannot call grad on shape (D,)
    sh.grad(lambda z: (z @ x).sum())(x)  # error: [shape] inner sizes D and B differ
    sh.grad(error)(Weights(w, x[0]), x)  # error: [shape] sizes K and D differ


def case_linear_maps(x: Tensor[f32, D], w: Tensor[f32, D, K]) -> None:
    assert_type(sh.jacobian(lambda z: z @ w)(x), Tensor[f32, K, D])
    assert_type(sh.jacobian(lambda v: x @ v)(w), Tensor[f32, K, D, K])
    assert_type(sh.hessian(lambda z: (z @ w).square().sum())(x), Tensor[f32, D, D])
    assert_type(sh.jvp(lambda z: z @ w, (x,), (x,))[1], Tensor[f32, K])
    value, pull_back = sh.vjp(lambda z, v: z @ v, x, w)
    assert_type(pull_back(value)[1], Tensor[f32, D, K])
    pull_back(x)  # error: [shape] the cotangent must be (K,), not (D,)
    sh.jvp(lambda z: z @ w, (x,), (value,))  # error: [shape] tangents[0] must be (D,), not (K,)


def case_vmap(x: Tensor[f32, B, D], y: Tensor[f32, N, D], w: Tensor[f32, D, K]) -> None:
    assert_type(sh.vmap(dot)(x, x), Tensor[f32, B])
    assert_type(sh.vmap(sh.vmap(dot, (None, 0)), (0, None))(x, y), Tensor[f32, B, N])
    assert_type(sh.vmap(lambda column: x @ column, in_axes=1, out_axes=-1)(w), Tensor[f32, B, K])
    assert_type(sh.vmap(lambda row: {"a": row, "b": row @ w})(x)["b"], Tensor[f32, B, K])
    assert_type(sh.vmap(sh.grad(error), (None, 0))(Weights(w, w[0]), x).matrix, Tensor[f32, B, D, K])
    assert_type(sh.vmap(nn.Linear(x.shape[1], 3))(x), Tensor[f32, B, L[3]])
    sh.vmap(dot)(x, y)  # error: [shape] argument 0 has size B, and argument 1 has N
    sh.vmap(dot, (0, None))(x, w[0])  # error: [shape] argument "y" of "dot"
    sh.vmap(sh.exp, 2)(x)  # error: [shape] has no axis 2


def case_control(xs: Tensor[f32, T, B, D], w: Tensor[f32, D, D], h: Tensor[f32, B, D]) -> None:
    last, sums = sh.scan(lambda state, x: ((state @ w + x).tanh(), x.sum(1)), h, xs)
    assert_type(last, Tensor[f32, B, D])
    assert_type(sums, Tensor[f32, T, B])
    assert_type(sh.scan(lambda state, _: (state + 1, state), h, length=4)[1], Tensor[f32, L[4], B, D])
    count, _ = sh.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] @ w), (sh.tensor(0), h))
    assert_type(count, Tensor[i64])
    assert_type(sh.cond(h.sum() > 0, sh.exp, lambda z: z @ w, h), Tensor[f32, B, D])
    assert_type(sh.recompute(lambda z: z.sum(0))(h), Tensor[f32, D])
    sh.scan(lambda s, x: (sh.concat([s, x]), None), h, xs)  # error: [shape] the next carry must be (B, D)
    sh.scan(lambda s, x: (s.to_dtype(f64), None), h, xs)  # error: [dtype] the next carry must be f32
    sh.scan(lambda s, x: (s, None), h, (xs, h))  # error: [shape] xs[0] has size T, and xs[1] has B
    sh.while_loop(lambda z: z < 3, lambda z: z + 1, h)  # error: [shape] the condition must be ()
    sh.cond(
        h.sum() > 0, lambda z: z, lambda z: z[0], h
    )  # error: [shape] the result of if_false must be (B, D)
