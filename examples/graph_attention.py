"""A graph attention network (Velickovic et al., 2018) finds the communities of a graph from a few labelled nodes.

python examples/graph_attention.py
"""

import shaped as sh
from shaped import Dyn, L, Tensor, f32, i64, nn, optim
from shaped.dims import E, N

NODES, EDGES, CLASSES, LABELLED = 1000, 8000, 4, 200


class GraphAttention(nn.Module):
    def __init__(self, inputs: int, heads: int, width: int) -> None:
        self.heads, self.width = heads, width
        self.project = nn.Linear(inputs, heads * width, bias=False)
        self.as_source = nn.Parameter(sh.normal((heads, width), std=0.1))
        self.as_target = nn.Parameter(sh.normal((heads, width), std=0.1))

    def __call__(
        self, x: Tensor[f32, N, Dyn], source: Tensor[i64, E], target: Tensor[i64, E]
    ) -> Tensor[f32, N, Dyn]:
        nodes = x.shape[0]
        h = self.project(x).unflatten(1, (self.heads, self.width))
        scores = (h * self.as_source).sum(-1)[source] + (h * self.as_target).sum(-1)[target]
        attention = scores.leaky_relu(0.2).segment_softmax(target, nodes)
        return (h[source] * attention[..., None]).segment_sum(target, nodes).flatten(1)


class Network(nn.Module):
    def __init__(self) -> None:
        self.first = GraphAttention(16, 4, 8)
        self.second = GraphAttention(32, 1, 4)

    def __call__(
        self, x: Tensor[f32, N, L[16]], source: Tensor[i64, E], target: Tensor[i64, E]
    ) -> Tensor[f32, N, L[4]]:
        return self.second(self.first(x, source, target).elu(), source, target)


def main() -> None:
    sh.seed(0)
    labels = sh.arange(NODES) % CLASSES
    features = sh.normal((NODES, 16)) + labels.one_hot(16, f32)
    # Nine edges in ten stay within a community, and each node is its own neighbour too.
    start, hop = sh.randint(0, NODES, (EDGES,)), sh.randint(0, NODES, (EDGES,))
    end = (start + sh.where(sh.uniform((EDGES,)) < 0.9, hop * CLASSES, hop)) % NODES
    source, target = sh.concat([start, sh.arange(NODES)]), sh.concat([end, sh.arange(NODES)])
    model = Network()
    optimizer = optim.Adam(model.parameters(), lr=0.01)

    @sh.jit
    def step() -> Tensor[f32]:
        logits = model(features, source, target)
        optimizer.step(sh.cross_entropy(logits[:LABELLED], labels[:LABELLED]).backward())
        return (logits.argmax(1) == labels)[LABELLED:].to_dtype(f32).mean()

    accuracies = [step() for _ in range(40)]
    print(f"accuracy on the unlabelled nodes: {accuracies[-1]:.2f}")


if __name__ == "__main__":
    main()
