"""A graph attention network (Velickovic et al., 2018) on a list of edges, in the style of PyTorch Geometric."""

from typing import NamedTuple

from gat_config import DEFAULTS

import shaped as sh
from shaped import Tensor, nn, optim


class Graph(NamedTuple):
    x: Tensor
    edge_index: Tensor
    y: Tensor
    train_mask: Tensor


def add_self_loops(edge_index: Tensor, num_nodes: int) -> Tensor:
    loops = sh.arange(num_nodes).unsqueeze(0).repeat(2, 1)
    return sh.concat([edge_index, loops], axis=1)


def segment_sum(src: Tensor, index: Tensor, num_segments: int) -> Tensor:
    """The rows of `src` added up by their `index`."""
    size = list(src.shape)
    size[0] = num_segments
    index = index.reshape_like((-1,) + (1,) * (src.ndim - 1)).broadcast_like(src.shape)
    return sh.zeros(tuple(size)).scatter_add(0, index, src)


def segment_softmax(scores: Tensor, index: Tensor, num_segments: int) -> Tensor:
    weights = (scores - scores.max().detach()).exp()
    return weights / (segment_sum(weights, index, num_segments)[index] + 1e-16)


class MessagePassing(nn.Module):
    def propagate(self, edge_index: Tensor, x: Tensor, **kwargs) -> Tensor:
        source, target = edge_index[0], edge_index[1]
        return segment_sum(self.message(x.select(0, source), **kwargs), target, x.shape[0])

    def message(self, x_j: Tensor, alpha: Tensor) -> Tensor:
        raise NotImplementedError


class GATConv(MessagePassing):
    def __init__(self, in_channels: int, out_channels: int, heads: int = 1, concat: bool = True):
        self.heads = heads
        self.out_channels = out_channels
        self.concat = concat
        self.lin = nn.Linear(in_channels, heads * out_channels, bias=False)
        self.att_src = nn.Parameter(sh.normal((1, heads, out_channels), std=0.1))
        self.att_dst = nn.Parameter(sh.normal((1, heads, out_channels), std=0.1))
        self.bias = nn.Parameter(sh.zeros((heads * out_channels if concat else out_channels,)))

    def __call__(self, x: Tensor, edge_index: Tensor) -> Tensor:
        H, C = self.heads, self.out_channels
        x = self.lin(x).reshape_like((-1, H, C))
        edge_index = add_self_loops(edge_index, len(x))
        source, target = edge_index
        scores = (x * self.att_src).sum(axis=-1)[source] + (x * self.att_dst).sum(axis=-1)[target]
        alpha = segment_softmax(sh.leaky_relu(scores, 0.2), target, len(x))
        out = self.propagate(edge_index, x, alpha=alpha)
        out = out.reshape_like((-1, H * C)) if self.concat else out.mean(axis=1)
        return out + self.bias

    def message(self, x_j: Tensor, alpha: Tensor) -> Tensor:
        return alpha.unsqueeze(-1) * x_j


class GAT(nn.Module):
    def __init__(self, num_features, hidden_channels, heads, num_classes, dropout):
        self.dropout = dropout
        self.convs = []
        for channels, count in zip(hidden_channels, heads, strict=True):
            self.convs.append(GATConv(num_features, channels, heads=count))
            num_features = channels * count
        self.convs.append(GATConv(num_features, num_classes, heads=2, concat=False))

    def __call__(self, x, edge_index):
        for i, conv in enumerate(self.convs):
            x = conv(sh.dropout(x, self.dropout, training=self.training), edge_index)
            if i < len(self.convs) - 1:
                x = sh.where(x > 0, x, x.clamp(max=0).expm1())
        return x


def main():
    model = GAT(**{**DEFAULTS, "num_features": 13, "hidden_channels": [5, 6], "heads": [3, 4]})
    data = Graph(sh.normal((19, 13)), sh.randint(0, 19, (2, 41)), sh.randint(0, 7, (19,)), sh.arange(19) < 10)
    optimizer = optim.Adam(model.parameters(), lr=5e-3, weight_decay=5e-4)
    out = model(data.x, data.edge_index)
    loss = sh.cross_entropy(out[data.train_mask], data.y[data.train_mask])
    optimizer.step(loss.backward())
    accuracy = (out.argmax(axis=1) == data.y).to_dtype(sh.f32).mean()
    print(f"loss {loss.item():.3f}, accuracy {accuracy.item():.2f}")


if __name__ == "__main__":
    main()
