"""The library's layers and chains of them."""

from typing import Any, assert_type

import shaped as sh
from shaped import L, Mul, Tensor, f16, f32, i64, nn
from typecheck_tests.cases._variables import B, Batch, D, K, T


class Head(nn.Linear[L[4], L[2]]):
    def __init__(self) -> None:
        super().__init__(4, 2)


def pooled(x: Tensor[f32, B, T, D]) -> Tensor[f32, B, D]:
    return x.mean(1)


def case_linear(x: Tensor[f32, *Batch, D], d: D, size: int) -> None:
    assert_type(nn.Linear(3, 7), nn.Linear[L[3], L[7]])
    assert_type(nn.Linear(out_features=2, in_features=3, bias=False), nn.Linear[L[3], L[2]])
    assert_type(nn.Linear(d, 4 * d), nn.Linear[D, Mul[L[4], D]])
    assert_type(nn.Linear(d, 4 * d)(x), Tensor[f32, *Batch, Mul[L[4], D]])
    assert_type(nn.Linear(size, size)(sh.ones((2, 6))), Tensor[f32, L[2], int])
    assert_type(nn.Linear(3, 7).eval()(sh.ones((3,))), Tensor[f32, L[7]])
    assert_type(x @ nn.Linear(d, 5).weight.transpose(), Tensor[f32, *Batch, L[5]])
    assert_type(Head()(sh.ones((3, 4))), Tensor[f32, L[3], L[2]])
    layer: nn.Linear = nn.Linear(3, 7)
    assert_type(layer(sh.ones((2, 3))), Tensor[f32, L[2], Any])
    nn.Linear(3, 7)(sh.ones((2, 4)))  # error: [shape] the last axis has size 4, and the weight takes 3
    nn.Linear(2 * d, d)(x)  # error: [shape] has size D, and the weight takes 2*D
    nn.Linear(d, d)(x.to_dtype(i64))  # error: [dtype]
    Head()(sh.ones((3, 5)))  # error: [shape] the weight takes 4
    nn.Linear(size, 2)(sh.ones((2, 5)))  # raises


def case_embedding(ids: Tensor[i64, B, T], d: D) -> None:
    table = nn.Embedding(100, d)
    assert_type(table(ids), Tensor[f32, B, T, D])
    assert_type(table(ids) @ table.weight.transpose(), Tensor[f32, B, T, L[100]])
    assert_type(nn.Embedding(100, 8, dtype=f16)(ids), Tensor[f16, B, T, L[8]])
    table(ids.to_dtype(f32))  # error: [dtype] integers


def case_images(x: Tensor[f32, B, L[3], L[32], L[32]]) -> None:
    assert_type(nn.Conv2d(3, 8, 3, padding=1)(x), Tensor[f32, B, L[8], L[32], L[32]])
    assert_type(nn.Conv2d(3, 8, (3, 5), stride=2)(x), Tensor[f32, B, L[8], L[15], L[14]])
    assert_type(nn.Conv2d(3, 6, 3, padding="same", groups=3)(x), Tensor[f32, B, L[6], L[32], L[32]])
    assert_type(nn.ConvTranspose2d(3, 1, 4, 2, 1)(x), Tensor[f32, B, L[1], L[64], L[64]])
    assert_type(nn.MaxPool2d(3, 2, ceil_mode=True)(x), Tensor[f32, B, L[3], L[16], L[16]])
    assert_type(nn.AvgPool2d(4)(x), Tensor[f32, B, L[3], L[8], L[8]])
    assert_type(nn.AdaptiveAvgPool2d(1)(x), Tensor[f32, B, L[3], L[1], L[1]])
    assert_type(nn.GlobalMaxPool2d()(x), Tensor[f32, B, L[3]])
    assert_type(nn.Upsample(scale_factor=2.0)(x), Tensor[f32, B, L[3], L[64], L[64]])
    assert_type(nn.Flatten()(nn.Dropout()(nn.BatchNorm2d(3)(x))), Tensor[f32, B, L[3072]])
    assert_type(nn.LayerNorm((32, 32))(nn.GroupNorm(1, 3)(x)), Tensor[f32, B, L[3], L[32], L[32]])
    nn.Conv2d(1, 8, 3)(x)  # error: [shape]
    nn.BatchNorm2d(8)(x)  # error: [shape] axis 1 has size 3, and the layer takes 8
    nn.LayerNorm(3)(x)  # error: [shape] its last axes must be (3,)
    nn.Softmax(4)(x)  # error: [shape] out of range


def case_sequences(x: Tensor[f32, B, T, D], d: D, k: K) -> None:
    outputs, (hidden, cell) = nn.LSTM(d, k, 2, batch_first=True, bidirectional=True)(x)
    assert_type(outputs, Tensor[f32, B, T, Mul[L[2], K]])
    assert_type(hidden + cell, Tensor[f32, L[4], B, K])
    assert_type(nn.GRU(d, k)(x)[1], Tensor[f32, L[1], T, K])
    assert_type(nn.LSTMCell(d, k)(x[:, 0], (hidden[0], cell[0]))[0], Tensor[f32, B, K])
    assert_type(nn.MultiheadAttention(d, 2, batch_first=True)(x, x, x)[1], Tensor[f32, B, T, T])
    assert_type(nn.TransformerEncoderLayer(d, 2, 8)(x), Tensor[f32, B, T, D])
    assert_type(nn.TransformerEncoder(nn.TransformerEncoderLayer(d, 2, 8), 2)(x), Tensor[f32, B, T, D])
    nn.LSTM(k, k)(x)  # error: [shape] has size D, and the layer takes K
    nn.GRU(d, k)(x, hidden[:1])  # error: [shape] hx must have shape (1, T, K), not (1, B, K)
    nn.MultiheadAttention(d, 2)(x, x[:, :1], x[:, :1])  # error: [shape] pass batch_first=True


def case_chains(x: Tensor[f32, B, T, D], d: D, depth: int) -> None:
    mlp = nn.Sequential(nn.Linear(d, 4 * d), nn.GELU(), nn.Linear(4 * d, d))
    assert_type(mlp(x), Tensor[f32, B, T, D])
    assert_type(mlp(x[0, 0]), Tensor[f32, D])
    assert_type(nn.Sequential(mlp, sh.relu, pooled, nn.Linear(d, 2))(x), Tensor[f32, B, L[2]])
    assert_type(nn.Sequential(nn.Residual(nn.LayerNorm(d), mlp), nn.Flatten())(x), Tensor[f32, B, Mul[T, D]])
    assert_type(nn.Sequential(*[nn.Linear(d, d) for _ in range(depth)])(x), Tensor[f32, B, T, D])
    assert_type(nn.Sequential(*[mlp for _ in range(depth)], nn.Linear(d, 1))(x), Tensor[f32, B, T, L[1]])
    assert_type(nn.Sequential()(x), Tensor[f32, B, T, D])
    assert_type(nn.Sequential(mlp, lambda y: y.sum())(x), Tensor[Any, *tuple[Any, ...]])
    mixed = [nn.Linear(d, 3), nn.ReLU(), nn.Linear(3, 2)]
    assert_type(nn.Sequential(*mixed)(x), Tensor[Any, *tuple[Any, ...]])
    assert_type(nn.SplitInto(mlp, pooled)(x), tuple[Tensor[f32, B, T, D], Tensor[f32, B, D]])
    assert_type(nn.AddInto(mlp, nn.Linear(3, d))((x, x[..., :3])), Tensor[f32, B, T, D])
    mlp(x.transpose())  # error: [shape] layer 0 of Sequential: cannot apply linear to (B, D, T)
    nn.Sequential(nn.Linear(d, 8), nn.ReLU(), nn.Linear(9, 2))(x)  # error: [shape] layer 2 of Sequential
    nn.Sequential(nn.Flatten(), pooled, nn.Linear(d, 1))(x)  # error: [shape] layer 1 of Sequential
    nn.Residual(nn.Linear(d, 8))(x)  # error: [shape] cannot add (B, T, D) and (B, T, 8)
    nn.AddInto(mlp, nn.Linear(d, 3))(x)  # error: [shape] cannot add (B, T, D) and (B, T, 3)


class Forwarding(nn.Module):
    def forward(self, x: Tensor[f32, B, D]) -> Tensor[f32, B, D]:
        return x


def block(width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, width), nn.ReLU())


def case_layers_of_unknown_class(x: Tensor[f32, B, L[4]]) -> None:
    layers: list[nn.Module] = [nn.Linear(4, 3), nn.ReLU()]
    assert_type(layers[0](x), Tensor[Any, *tuple[Any, ...]])
    assert_type(block(4)(x), Tensor[Any, *tuple[Any, ...]])
    assert_type(nn.Sequential(nn.ReLU(), nn.Linear(4, 2))[-1], nn.Linear[L[4], L[2]])
    Forwarding()(x)  # error: [operator] it has a forward method; name it __call__
