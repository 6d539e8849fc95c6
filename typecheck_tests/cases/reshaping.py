"""Reshapes and the other ops that regroup axes."""

from typing import assert_type

import shaped as sh
from shaped import Add, Div, L, Mul, Shape, Tensor, f32
from typecheck_tests.cases._variables import B, D, H, K, N, T

Wide = Shape[L[2], L[12]]


def case_spelled() -> None:
    x = sh.zeros((4, 6))
    assert_type(x.reshape[Shape[L[3], L[8]]](), Tensor[f32, L[3], L[8]])
    assert_type(x.reshape[Wide](), Tensor[f32, L[2], L[12]])
    assert_type(x.reshape[2, 3, 4](), Tensor[f32, L[2], L[3], L[4]])
    assert_type(x.reshape[24](), Tensor[f32, L[24]])
    assert_type(x.reshape[-1, 8](), Tensor[f32, L[3], L[8]])
    assert_type(x.reshape[L[3], L[8]](), Tensor[f32, L[3], L[8]])
    assert_type(x.reshape[Shape[Mul[L[2], L[12]]]](), Tensor[f32, L[24]])
    assert_type(x.reshape[Shape[int, L[8]]](), Tensor[f32, int, L[8]])
    assert_type(sh.zeros((1, 1)).reshape[Shape[()]](), Tensor[f32])
    assert_type(x.try_reshape[3, 8](), Tensor[f32, L[3], L[8]] | sh.ShapeError)
    assert isinstance(x.try_reshape[3, 7](), sh.ShapeError)
    x.reshape[3, 7]()  # error: [shape] cannot reshape (4, 6) to (3, 7): 24 elements, not 21
    x.reshape[Shape[L[25]]]()  # error: [shape] 24 elements, not 25
    x.reshape[Shape[()]]()  # error: [shape] 24 elements, not 1
    x.reshape[Shape[int, int]]()  # error: [shape] reshape_like
    x.reshape(3, 8)  # error: [call-arg] x.reshape[3, 8]() or x.reshape_like((3, 8))


def case_spelled_with_variables(x: Tensor[f32, B, L[8], L[8]], y: Tensor[f32, B, T, D]) -> None:
    assert_type(x.reshape[Shape[B, L[64]]](), Tensor[f32, B, L[64]])
    assert_type(x.reshape[x.shape[0], 4, 16](), Tensor[f32, B, L[4], L[16]])
    assert_type(x.reshape[Shape[Mul[B, L[8]], L[8]]](), Tensor[f32, Mul[L[8], B], L[8]])
    x.reshape[Shape[B, L[63]]]()  # error: [shape] 64*B elements, not 63*B
    y.reshape[Shape[B, Mul[T, D]]]()  # error: [shape] reshape_like


def case_sizes_as_values(size: int) -> None:
    x = sh.zeros((4, 6))
    assert_type(x.reshape_like((-1, 2)), Tensor[f32, L[12], L[2]])
    assert_type(x.reshape_like([8, 3]), Tensor[f32, L[8], L[3]])
    assert_type(sh.reshape_like(x, (24,)), Tensor[f32, L[24]])
    assert_type(x.reshape_like((size, -1)), Tensor[f32, int, int])
    assert_type(x.try_reshape_like((6, 4)), Tensor[f32, L[6], L[4]] | sh.ShapeError)
    x.reshape_like((-1, -1))  # error: [shape] only one size can be -1
    x.reshape_like((-2, -12))  # error: [shape] negative
    x.reshape_like((5, -1))  # error: [shape] do not divide evenly by 5
    sh.zeros((0, 3)).reshape_like((0, -1))  # error: [shape] ambiguous
    x.reshape_like((size, 5))  # error: [shape] 24 elements, not 5*size
    x.reshape_like((size, 2))  # raises


def case_minus_one_swallows_the_batch(x: Tensor[f32, B, L[8]]) -> Tensor[f32, B, L[4]]:
    assert_type(x.reshape_like((-1, 4)), Tensor[f32, Mul[L[2], B], L[4]])
    return x.reshape_like((-1, 4))  # error: [shape] must be (B, 4), not (2*B, 4)


def case_heads_by_product(x: Tensor[f32, B, T, Mul[H, K]], h: H, k: K) -> None:
    b, t, d = x.shape
    heads = x.reshape_like((b, t, h, k)).permute(0, 2, 1, 3)
    assert_type(heads, Tensor[f32, B, H, T, K])
    assert_type(x.reshape_like((b, t, h, -1)), Tensor[f32, B, T, H, K])
    assert_type(x.reshape_like((b, t, h, d // h)), Tensor[f32, B, T, H, K])
    assert_type(heads.permute(0, 2, 1, 3).reshape_like((b, t, d)), Tensor[f32, B, T, Mul[K, H]])
    assert_type(heads.reshape_like((b * h, t, k)), Tensor[f32, Mul[B, H], T, K])
    assert_type(x.flatten().reshape_like((b, h, t, k)), Tensor[f32, B, H, T, K])
    x.reshape_like((b, h, t, k))  # static error: [reshape-order] (B, T, H, K), then permute(0, 2, 1, 3)
    heads.reshape_like((b, t, d))  # static error: [reshape-order] permute(0, 2, 1, 3) first
    x.reshape_like((t, b, d))  # static error: [reshape-order] use permute(1, 0, 2)
    x.reshape_like((b, t, h, h))  # error: [shape] elements, not


def case_heads_by_quotient(x: Tensor[f32, B, T, D], h: H) -> Tensor[f32, B, T, D]:
    b, t, d = x.shape
    heads = x.reshape_like((b, t, h, d // h)).transpose(1, 2)
    assert_type(heads, Tensor[f32, B, H, T, Div[D, H]])
    assert_type(x.unflatten(-1, (h, -1)), Tensor[f32, B, T, H, Div[D, H]])
    assert_type(heads.transpose(1, 2).reshape_like((b, t, d)), Tensor[f32, B, T, D])
    x.reshape_like((b, h, t, d // h))  # static error: [reshape-order] scramble
    heads.reshape_like((b, t, d))  # static error: [reshape-order] scramble
    return heads.transpose(1, 2).flatten(2)


def case_constant_heads(x: Tensor[f32, B, T, L[384]], small: Tensor[f32, B, L[2], L[3]]) -> None:
    b, t, _ = x.shape
    assert_type(x.reshape_like((b, t, 6, 64)), Tensor[f32, B, T, L[6], L[64]])
    assert_type(small.reshape_like((b, 3, 2)), Tensor[f32, B, L[3], L[2]])
    x.reshape_like((b, t, 6, 60))  # error: [shape] (B, T, 6, 60): 384*B*T elements, not 360*B*T
    x.reshape_like((b, 6, t, 64))  # static error: [reshape-order] scramble


def case_regrouping(x: Tensor[f32, B, L[1], T, L[6]]) -> None:
    assert_type(x.flatten(), Tensor[f32, Mul[L[6], Mul[B, T]]])
    assert_type(x.flatten(1), Tensor[f32, B, Mul[T, L[6]]])
    assert_type(x.flatten(0, 2), Tensor[f32, Mul[B, T], L[6]])
    assert_type(x.unflatten(3, (2, 3)), Tensor[f32, B, L[1], T, L[2], L[3]])
    assert_type(x.squeeze(1), Tensor[f32, B, T, L[6]])
    assert_type(x.unsqueeze(-1), Tensor[f32, B, L[1], T, L[6], L[1]])
    assert_type(x.unsqueeze(0).squeeze((0, 2)), Tensor[f32, B, T, L[6]])
    x.squeeze(3)  # error: [shape] has size 6, not 1
    x.squeeze(0)  # error: [shape] has size B, not 1
    x.unsqueeze(6)  # error: [shape] out of range
    x.flatten(2, 1)  # error: [shape] comes after
    x.unflatten(3, (4, 2))  # error: [shape] 6 elements, not 8


def case_layout(x: Tensor[f32, B, T, L[6]], n: N) -> None:
    assert_type(x.permute(2, 0, 1), Tensor[f32, L[6], B, T])
    assert_type(x.permute(*(1, 0, -1)), Tensor[f32, T, B, L[6]])
    assert_type(x.transpose(), Tensor[f32, B, L[6], T])
    assert_type(sh.transpose(x, 0, 1), Tensor[f32, T, B, L[6]])
    assert_type(x.flip(1).roll(2, 0).tril().triu(1), Tensor[f32, B, T, L[6]])
    assert_type(x.repeat(1, n, 2), Tensor[f32, B, Mul[N, T], L[12]])
    assert_type(x.repeat_interleave(n, 0), Tensor[f32, Mul[B, N], T, L[6]])
    assert_type(x.pad((1, 2, 0, n)), Tensor[f32, B, Add[T, N], L[9]])
    assert_type(x.broadcast_like((n, *x.shape)), Tensor[f32, N, B, T, L[6]])
    x.permute(0, 1)  # error: [shape] it needs 3 axes, not 2
    x.permute(0, 1, 1)  # error: [shape] repeats an axis
    x.transpose(0, 3)  # error: [shape] axis 3 is out of range
    x.broadcast_like((n, 6))  # error: [shape] does not broadcast
    x.pad((1, 2, 3))  # error: [shape] pair
