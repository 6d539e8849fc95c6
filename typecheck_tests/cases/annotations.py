"""Arithmetic in annotations, aliases, and the variety of Python that surrounds tensors."""

from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeAlias, TypeVar, assert_type, overload

import shaped as sh
from shaped import Add, Div, L, Mul, Sub, Tensor, f32, f64, nn
from typecheck_tests.cases._variables import B, D, H, K, N, T

Tokens: TypeAlias = Tensor[f32, B, T, D]
Fused: TypeAlias = Tensor[f32, B, Mul[L[3], D]]
Wide = TypeVar("Wide", f32, f64)


class Encoder(Protocol[D]):
    def __call__(self, x: Tensor[f32, B, D], /) -> Tensor[f32, B, D]: ...


def tripled(x: Tensor[f32, B, D]) -> Fused[B, D]:
    return x.repeat(1, 3)


def first(x: Tokens[B, T, D]) -> Tensor[f32, B, D]:
    return x[:, 0]


def halves(x: Tensor[Wide, B, D]) -> Tensor[Wide, B, L[2], Div[D, L[2]]]:
    b, d = x.shape
    half = d // 2
    return x.reshape_like((b, 2, half))


@overload
def lifted(x: Tensor[f32, N]) -> Tensor[f32, L[1], N]: ...
@overload
def lifted(x: Tensor[f32, B, N]) -> Tensor[f32, B, N]: ...
def lifted(x: Tensor[f32, *tuple[Any, ...]]) -> Tensor[f32, *tuple[Any, ...]]:
    return x[None] if x.ndim == 1 else x


def applied(function: Callable[[Tensor[f32, N]], Tensor[f32, K]], x: Tensor[f32, N]) -> Tensor[f32, K]:
    return function(x)


def pair(x: Tensor[f32, N]) -> Tensor[f32, L[2], N]:
    return sh.stack([x, x])


def largest(x: Tensor[f32, L[5]]) -> Tensor[f32, L[2]]:
    return x.topk(2)[0]


def encoded(encoder: Encoder[D], x: Tensor[f32, B, D]) -> Tensor[f32, B, D]:
    return encoder(x)


class Same(nn.Module, Generic[D]):
    def __init__(self, width: D) -> None:
        self.layer = nn.Linear(width, width)

    @classmethod
    def like(cls, x: Tensor[f32, B, K]) -> "Same[K]":
        return Same(x.shape[1])

    @staticmethod
    def flat(x: Tensor[f32, B, K]) -> Tensor[f32, Mul[B, K]]:
        return x.flatten()

    def __call__(self, x: Tensor[f32, B, D]) -> Tensor[f32, B, D]:
        return self.layer(x)


@sh.no_grad()
def evaluated(x: Tensor[f32, H, K]) -> Tensor[f32, Mul[H, K]]:
    return x.flatten()


def case_normal_form(x: Tensor[f32, Mul[H, D], Div[Mul[L[3], D], L[3]], Sub[Add[T, K], K]]) -> None:
    assert_type(x, Tensor[f32, Mul[D, H], D, T])
    assert_type(sh.ones((32,)), Tensor[f32, Mul[L[4], L[8]]])
    assert_type(sh.ones((3,)), Tensor[f32, Div[L[7], L[2]]])
    assert_type(x[0, 0].repeat(2).pad((1, 1)), Tensor[f32, Mul[L[2], Add[T, L[1]]]])


def case_aliases(x: Tokens[B, T, L[4]]) -> Fused[B, L[4]]:
    assert_type(first(x), Tensor[f32, B, L[4]])
    assert_type(tripled(first(x)), Fused[B, L[4]])
    return tripled(first(x))


def case_an_alias_as_a_parameter(x: Fused[B, L[4]]) -> Tensor[f32, B, L[12]]:
    assert_type(x + 1, Tensor[f32, B, L[12]])
    assert_type(tripled(x[:, :2]), Tensor[f32, B, L[6]])
    return x + 1


def case_kinds_of_callee(x: Tensor[f32, B, T]) -> None:
    assert_type(halves(sh.ones((1, 8), dtype=f64)), Tensor[f64, L[1], L[2], L[4]])
    assert_type(lifted(x[0]), Tensor[f32, L[1], T])
    assert_type(lifted(x), Tensor[f32, B, T])
    assert_type(applied(largest, sh.ones((5,))), Tensor[f32, L[2]])
    assert_type(applied(lambda y: y.repeat(2), sh.ones((5,))), Tensor[f32, L[10]])
    assert_type(encoded(Same(4), sh.ones((2, 4))), Tensor[f32, L[2], L[4]])
    assert_type(Same.like(x)(x), Tensor[f32, B, T])
    assert_type(Same.flat(sh.ones((2, 3))), Tensor[f32, L[6]])
    assert_type(evaluated(sh.ones((2, 3))), Tensor[f32, L[6]])
    assert_type([pair(row) for row in [x[0], x[1]]], list[Tensor[f32, L[2], T]])
    assert_type(Tensor.exp(x), Tensor[f32, B, T])
    assert_type(project_all(*(x, x)), Tensor[f32, B, T])


def project_all(*parts: Tensor[f32, B, T]) -> Tensor[f32, B, T]:
    return sh.stack(parts).sum(0)


def case_plain_python(x: Tensor[f32, B, L[4]], options: int) -> int:
    total = 0.0
    for row in x:
        total += float(row.sum()) + row.max().item()
    if x.shape[0] == 3 or len(x) > 8 or (x > 0).any():
        total /= x.shape[1]
    losses = {"first": x.sum(), "second": x.mean()}
    assert_type(losses["first"] + losses["second"], Tensor[f32])
    assert_type(sum([x, x], x), Tensor[f32, B, L[4]])
    assert_type(f"{x.sum():.3f} {x.shape}", str)
    settings: dict[str, Any] = {"axis": 0}
    assert_type(x.mean(**settings), Tensor[f32, *tuple[Any, ...]])
    return x.shape[0] * options


def case_a_wrong_item_of_a_result(x: Tensor[f32, B, T]) -> tuple[Tensor[f32, B], Tensor[f32, T]]:
    return x.sum(1), x.sum(1)  # error: [shape] the result must be (T,), not (B,)


def case_a_wrong_spelled_result(x: Tensor[f32, L[6]]) -> Tensor[f32, L[2], L[3]]:
    return x.reshape[3, 2]()  # error: [shape] the result must be (2, 3), not (3, 2)
