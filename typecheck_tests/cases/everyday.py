"""The mistakes that people make in models, one error each."""

import shaped as sh
from shaped import L, Tensor, boolean, f16, f32, i64, nn
from typecheck_tests.cases._variables import B, D, H, K, N, T


def case_losses(
    predicted: Tensor[f32, N, L[1]],
    wanted: Tensor[f32, N],
    logits: Tensor[f32, B, T, D],
    ids: Tensor[i64, B, T],
) -> None:
    predicted - wanted  # error: [shape] the result would be (N, N)
    sh.mse_loss(predicted, wanted)  # error: [shape] (N, 1)
    sh.cross_entropy(logits, ids)  # error: [shape] cross_entropy
    sh.cross_entropy(logits[:, :-1], ids, axis=2)  # error: [shape] T - 1
    sh.cross_entropy(logits[:, 0], ids[:, :1])  # error: [shape] (B, 1)
    sh.cross_entropy(logits[:, 0], ids[:, 0].to_dtype(f32))  # error: [dtype] it needs integers
    (predicted * predicted).backward()  # error: [shape] reduce it to rank 0
    logits.argmax(1) == ids  # error: [shape] (B, D)
    (logits.argmax(2) == ids).mean()  # error: [dtype] boolean


def case_attention(q: Tensor[f32, B, H, T, K], padding: Tensor[boolean, B, T]) -> None:
    b, h, t, k = q.shape
    scores = q @ q.transpose(2, 3)
    merged = q.transpose(1, 2).flatten(2)
    _, _, _ = q.shape  # error: [misc] cannot unpack 4 values into 3 names
    q @ q  # error: [shape] inner sizes K and T differ
    q @ q.transpose(1, 2)  # error: [shape] cannot multiply
    scores.masked_fill(padding, 0.0)  # error: [shape] masked_fill
    scores.masked_fill(padding[:, None, :], 0.0)  # error: [shape] masked_fill
    scores + padding[:, None, None, :]  # error: [dtype] f32 and boolean
    q.reshape_like((b, t, h * k))  # static error: [reshape-order] permute(0, 2, 1, 3) first
    merged.reshape_like((b, h, t, k))  # static error: [reshape-order] then permute(0, 2, 1, 3)
    merged.reshape_like((b, t, h, k + 1))  # error: [shape] elements, not
    _, _, _ = merged.chunk(2, axis=2)  # error: [misc] cannot unpack 2 values into 3 names
    sh.einsum("bhtk,bshk->bhts", q, q)  # error: [shape] h is both H and T


def case_images(x: Tensor[f32, B, L[3], L[28], L[28]], odd: Tensor[f32, B, L[3], L[5], L[5]]) -> None:
    nn.Conv2d(3, 8, 3)(x.permute(0, 2, 3, 1))  # error: [shape] 28 channels
    nn.Linear(8 * 28 * 28, 10)(nn.Conv2d(3, 8, 3)(x).flatten(1))  # error: [shape] has size 5408
    nn.Linear(3 * 28 * 28, 10)(x.flatten())  # error: [shape] 2352*B
    x + nn.Conv2d(3, 3, 3, stride=2, padding=1)(x)  # error: [shape] sizes 28 and 14 differ
    sh.concat([odd.max_pool2d(2).interpolate(scale_factor=2), odd], 1)  # error: [shape] 4 and 5 differ
    x - sh.tensor([0.485, 0.456, 0.406])  # error: [shape] sizes 28 and 3 differ
    nn.BatchNorm2d(16)(nn.Conv2d(3, 8, 1)(x))  # error: [shape] the layer takes 16
    x + x.to_dtype(f16)  # error: [dtype] f32 and f16


def case_sequences(x: Tensor[f32, B, T, D], ids: Tensor[i64, B, T]) -> None:
    x / x.sum(-1)  # error: [shape] cannot divide (B, T, D) by (B, T)
    x + nn.Embedding(9, x.shape[2])(sh.arange(x.shape[0]))  # error: [shape] (B, D)
    nn.Embedding(9, 4)(x)  # error: [dtype] integers
    x * ids[..., None]  # error: [dtype] f32 and i64
    sh.concat([x, x[:, 0]], 1)  # error: [shape] the ranks differ


def case_a_batch_swallowed_by_minus_one(x: Tensor[f32, B, L[8]]) -> Tensor[f32, B, L[4]]:
    return x.reshape_like((-1, 4))  # error: [shape] not (2*B, 4)
