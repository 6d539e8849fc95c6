"""Concatenation, splitting, ordering, einsum and rearrange."""

from typing import Any, assert_type

import shaped as sh
from shaped import Add, Div, L, Mul, Tensor, boolean, f32, f64, i64
from typecheck_tests.cases._variables import B, Batch, D, H, K, N, T


def case_concat(x: Tensor[f32, B, T, D], y: Tensor[f32, B, N, D], many: list[Tensor[f32, B, D]]) -> None:
    assert_type(sh.concat([x, y], 1), Tensor[f32, B, Add[T, N], D])
    assert_type(sh.concat((x, x, x), axis=-1), Tensor[f32, B, T, Mul[L[3], D]])
    assert_type(sh.concat([x[:, :1], x[:, 1:]], 1), Tensor[f32, B, T, D])
    assert_type(sh.stack([x, x]), Tensor[f32, L[2], B, T, D])
    assert_type(sh.stack([x, x, x], -1), Tensor[f32, B, T, D, L[3]])
    assert_type(sh.stack([x[:, step] for step in range(4)], 1), Tensor[f32, B, L[4], D])
    assert_type(sh.stack(many, 1), Tensor[f32, B, int, D])
    assert_type(sh.concat(many, 1), Tensor[f32, B, int])
    sh.concat([x, y])  # error: [shape] T and N
    sh.concat([x, x[0]])  # error: [shape]
    sh.concat([x, y.to_dtype(f64)], 1)  # error: [dtype] f32 and f64
    sh.stack([x, y])  # error: [shape] T and N
    sh.stack(many, 3)  # error: [shape] out of range


def case_split(x: Tensor[f32, B, Mul[L[3], D]], d: D, size: int) -> None:
    assert_type(x.chunk(3, -1), tuple[Tensor[f32, B, D], Tensor[f32, B, D], Tensor[f32, B, D]])
    assert_type(x.split(d, 1)[2], Tensor[f32, B, D])
    assert_type(x.split((d, 2 * d), axis=1), tuple[Tensor[f32, B, D], Tensor[f32, B, Mul[L[2], D]]])
    assert_type(sh.zeros((5,)).split(2), tuple[Tensor[f32, L[2]], Tensor[f32, L[2]], Tensor[f32, L[1]]])
    assert_type(sh.concat(x.chunk(3, 1)), Tensor[f32, Mul[L[3], B], D])
    assert_type(x.unflatten(1, (3, d)).unbind(1)[0], Tensor[f32, B, D])
    assert_type(x.split(size, 1), tuple[Tensor[f32, *tuple[Any, ...]], ...])
    assert_type(x.unbind(0), tuple[Tensor[f32, *tuple[Any, ...]], ...])
    x.split((d, d), 1)  # error: [shape] the sizes add up to 2*D, and axis 1 has 3*D
    _first, _second = x.chunk(3, 1)  # error: [misc] cannot unpack 3 values into 2 names


def case_ordering(x: Tensor[f32, B, N], k: K) -> None:
    assert_type(x.sort(), tuple[Tensor[f32, B, N], Tensor[i64, B, N]])
    assert_type(x.argsort(0), Tensor[i64, B, N])
    assert_type(x.topk(k)[1], Tensor[i64, B, K])
    assert_type(x.topk(k).values, Tensor[f32, B, K])
    sh.zeros((3,)).topk(4)  # error: [shape] k is 4


def case_einsum(q: Tensor[f32, B, H, T, K], k: Tensor[f32, B, H, N, K], x: Tensor[f32, *Batch, K]) -> None:
    assert_type(sh.einsum("bhtk,bhnk->bhtn", q, k), Tensor[f32, B, H, T, N])
    assert_type(sh.einsum("...tk,...nk->...nt", q, k), Tensor[f32, B, H, N, T])
    assert_type(sh.einsum("tk,nk", q[0, 0], k[0, 0]), Tensor[f32, N, T])
    assert_type(sh.einsum("ii->", sh.eye(3)), Tensor[f32])
    assert_type(sh.einsum("...k,nk->...n", x, k[0, 0]), Tensor[f32, *Batch, N])
    sh.einsum("bhtk,bhkn->bhtn", q, k)  # error: [shape] k is both K and N
    sh.einsum("btk,bhnk->btn", q, k)  # error: [shape] does not fit rank 4
    sh.einsum("bhtk,bhnk->bz", q, k)  # error: [shape] no operand has it


def case_rearrange(x: Tensor[f32, B, T, D], images: Tensor[f32, B, L[3], L[32], L[32]], h: H) -> None:
    heads = sh.rearrange(x, "b t (h k) -> b h t k", h=h)
    assert_type(heads, Tensor[f32, B, H, T, Div[D, H]])
    assert_type(heads.rearrange("b h t k -> b t (h k)") + x, Tensor[f32, B, T, D])
    assert_type(x.rearrange("... d -> d (...)"), Tensor[f32, D, Mul[B, T]])
    assert_type(
        images.rearrange("b c (h p) (w q) -> b (h w) (p q c)", p=8, q=8), Tensor[f32, B, L[16], L[192]]
    )
    images.rearrange("b c (h p) w -> b c h p w", p=5)  # error: [shape] does not divide evenly by 5
    x.rearrange("b t -> t b")  # error: [shape] the left side has 2 axes
    x.rearrange("b t (h k) -> b h t k")  # error: [shape] cannot be inferred


def case_attention(
    q: Tensor[f32, B, H, T, K], k: Tensor[f32, B, H, N, K], v: Tensor[f32, B, H, N, D]
) -> None:
    attend = sh.scaled_dot_product_attention(q, k, v, sh.ones((q.shape[2], k.shape[2]), dtype=boolean))
    assert_type(attend, Tensor[f32, B, H, T, D])
    grouped = sh.scaled_dot_product_attention(q.repeat(1, 2, 1, 1), k, v, enable_gqa=True)
    assert_type(grouped, Tensor[f32, B, Mul[L[2], H], T, D])
    sh.scaled_dot_product_attention(q, v, k)  # error: [shape] queries have width K, and keys D
    sh.scaled_dot_product_attention(q, q, v)  # error: [shape]


def case_one_tensor_for_each_step(x: Tensor[f32, B, T, D], size: int) -> None:
    assert_type(sh.stack([x[:, step] for step in range(x.shape[1])], 1), Tensor[f32, B, T, D])
    assert_type(sh.concat([row for row in x]), Tensor[f32, Mul[B, T], D])
    assert_type(sh.stack([x[0, 0] for _ in range(100)]), Tensor[f32, L[100], D])
    assert_type(sh.stack([row for row in x if size]), Tensor[f32, int, T, D])
    rows = [row.sum(0) for row in x]
    assert_type(sh.stack(rows), Tensor[f32, B, D])
    states = []
    skipped = []
    twice = []
    for step in reversed(range(x.shape[1])):
        states.append(x[:, step])
        twice.append(x[:, step])
        twice.append(x[:, step])
    for step in range(x.shape[1]):
        if step == size % 2:
            continue
        skipped.append(x[:, step])
    assert_type(sh.stack(states, 1), Tensor[f32, B, T, D])
    assert_type(sh.stack(skipped, 1), Tensor[f32, B, int, D])
    assert_type(sh.stack(twice, 1), Tensor[f32, B, int, D])
    sh.stack(states) + x  # error: [shape] cannot add (T, B, D) and (B, T, D)


def case_a_list_that_starts_with_an_item(x: Tensor[f32, B, T]) -> Tensor[f32, B, T]:
    totals = [x[:, 0]]
    for step in range(1, x.shape[1]):
        totals.append(totals[-1] + x[:, step])
    return sh.stack(totals, 1)


def case_builtins_as_arguments(x: Tensor[f32, B, T], k: int, scale: float) -> None:
    assert_type(x.topk(min(k, x.shape[1]), 1)[0], Tensor[f32, B, int])
    assert_type(max(1, x.shape[0], x.shape[1]), int)
    assert_type(min(x.shape[0], x.shape[0]), B)
    assert_type(x / max(scale, 1e-5), Tensor[f32, B, T])
    assert_type(x * abs(scale) + sum([x, x], x), Tensor[f32, B, T])
