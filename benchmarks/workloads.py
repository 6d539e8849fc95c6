"""Models and data that every library runs alike. `ops` is one of the classes in `benchmarks.peers`."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from random import Random
from typing import Any

import numpy as np

Layer = Callable[[Any, list[Any], Any], Any]


class Workload:
    """With `labels`, a call is one Adam step on the cross-entropy of `forward`; without, `forward` alone."""

    forward: Callable[..., Any]

    def __init__(self, dtype: str = "float32") -> None:
        self.dtype = dtype
        self.random = np.random.default_rng(2027)
        self.weights: list[np.ndarray] = []
        self.inputs: list[np.ndarray] = []
        self.labels: np.ndarray | None = None

    def noise(self, *shape: int, spread: float = 1.0) -> np.ndarray:
        return self.random.standard_normal(shape, np.float32) * np.float32(spread)

    def layer(self, op: str, *arrays: np.ndarray, **options: int) -> Layer:
        """The method `op` of a library, with `arrays` as new weights."""
        own = slice(len(self.weights), len(self.weights) + len(arrays))
        self.weights += arrays
        return lambda ops, weights, x: getattr(ops, op)(x, *weights[own], **options)

    def linear(self, inputs: int, outputs: int) -> Layer:
        return self.layer("linear", self.noise(inputs, outputs, spread=inputs**-0.5), np.zeros(outputs))

    def conv(self, inputs: int, outputs: int, size: int = 3, stride: int = 1, groups: int = 1) -> Layer:
        shape = (outputs, inputs // groups, size, size)
        kernel = self.noise(*shape, spread=math.prod(shape[1:]) ** -0.5)
        return self.layer("conv", kernel, self.noise(outputs, spread=0.1), stride=stride, groups=groups)

    def norm(self, width: int) -> Layer:
        return self.layer("layer_norm", np.ones(width), np.zeros(width))

    def embedding(self, rows: int, width: int) -> Layer:
        return self.layer("embedding", self.noise(rows, width, spread=0.02))

    def classifier(self, x: np.ndarray, rows: int, classes: int, *layers: Layer) -> "Workload":
        self.forward = in_turn(*layers, reshaped(rows, classes))
        self.inputs, self.labels = [x], self.random.integers(classes, size=rows)
        return self


def in_turn(*layers: Layer) -> Layer:
    def forward(ops: Any, weights: list[Any], x: Any) -> Any:
        for layer in layers:
            x = layer(ops, weights, x)
        return x

    return forward


def residual(*layers: Layer) -> Layer:
    branch = in_turn(*layers)
    return lambda ops, weights, x: x + branch(ops, weights, x)


def reshaped(*shape: int) -> Layer:
    return lambda ops, weights, x: ops.reshape(x, shape)


def attention(ops: Any, weights: list[Any], x: Any) -> Any:
    return ops.causal_attention(*[x[:, :, part] for part in range(3)])


def mlp(batch: int, *sizes: int, dtype: str = "float32") -> Workload:
    work = Workload(dtype)
    layers = [each for pair in pairwise(sizes) for each in (work.linear(*pair), work.layer("relu"))]
    return work.classifier(work.noise(batch, sizes[0]), batch, sizes[-1], *layers[:-1])


def cnn(batch: int, side: int, *channels: int, dtype: str = "float32") -> Workload:
    """3x3 convolutions, each with ReLU and a 2x2 max pool."""
    work, layers = Workload(dtype), []
    for pair in pairwise(channels):
        layers += [work.conv(*pair), work.layer("relu"), work.layer("max_pool")]
    head = work.linear(channels[-1] * (side // 2 ** (len(channels) - 1)) ** 2, 10)
    images = work.noise(batch, channels[0], side, side)
    return work.classifier(images, batch, 10, *layers, reshaped(batch, -1), head)


def separable(batch: int, side: int, size: int, *channels: int, dtype: str = "float32") -> Workload:
    """A strided convolution, then strided depthwise and pointwise ones, as in MobileNet."""
    work = Workload(dtype)
    images, layers = (
        work.noise(batch, 3, side, side),
        [work.conv(3, channels[0], size, 2), work.layer("relu")],
    )
    for narrow, wide in pairwise(channels):
        layers += [work.conv(narrow, narrow, size, 2, narrow), work.conv(narrow, wide, 1), work.layer("relu")]
    head = work.linear(channels[-1] * math.ceil(side / 2 ** len(channels)) ** 2, 10)
    return work.classifier(images, batch, 10, *layers, reshaped(batch, -1), head)


def gpt(
    batch: int, time: int, width: int, heads: int, depth: int, words: int, dtype: str = "float32"
) -> Workload:
    work = Workload(dtype)
    layers = [work.embedding(words, width), work.layer("add", work.noise(1, time, width, spread=0.02))]
    split, merge = reshaped(batch, time, 3, heads, -1), reshaped(batch, time, width)
    for _ in range(depth):
        mixing = [work.linear(width, 3 * width), split, attention, merge, work.linear(width, width)]
        widening = [work.linear(width, 4 * width), work.layer("gelu"), work.linear(4 * width, width)]
        layers += [residual(work.norm(width), *mixing), residual(work.norm(width), *widening)]
    layers += [work.norm(width), work.linear(width, words)]
    return work.classifier(work.random.integers(words, size=(batch, time)), batch * time, words, *layers)


def lstm(batch: int, time: int, inputs: int, width: int, dtype: str = "float32") -> Workload:
    work = Workload(dtype)
    shapes = [(4 * width, inputs), (4 * width, width), (4 * width,), (4 * width,)]
    recurrent = work.layer("lstm", *[work.noise(*shape, spread=width**-0.5) for shape in shapes])
    return work.classifier(
        work.noise(time, batch, inputs), time * batch, 10, recurrent, work.linear(width, 10)
    )


def lookup(batch: int, time: int, words: int, width: int, dtype: str = "float32") -> Workload:
    """A text classifier that is mostly its table of embeddings."""
    work = Workload(dtype)
    layers = [work.embedding(words, width), reshaped(batch, -1), work.linear(time * width, 20)]
    return work.classifier(work.random.integers(words, size=(batch, time)), batch, 20, *layers)


def function(body: Callable[..., Any], count: int, *shape: int) -> Workload:
    work = Workload()
    work.inputs = [work.noise(*shape) for _ in range(count)]
    work.forward = lambda ops, weights, *inputs: body(ops, *inputs)
    return work


def chain(*shape: int) -> Workload:
    return function(lambda ops, x, scale, shift: ops.gelu(x * scale + shift), 3, *shape)


def softmax(*shape: int) -> Workload:
    return function(lambda ops, x: ops.softmax(x), 1, *shape)


def headline(seed: int) -> dict[str, partial[Workload]]:
    """The six headline workloads. Each size is drawn from within a third of a usual one, so that none is fitted."""
    random = Random(seed)

    def near(*sizes: int) -> list[int]:
        return [random.randint(size - size // 3, size + size // 3) for size in sizes]

    heads, head = near(4, 32)
    return {
        "mlp-tiny": partial(mlp, *near(32, 64, 32, 10)),
        "mlp": partial(mlp, *near(128, 784, 512, 128, 10)),
        "cnn": partial(cnn, *near(64, 28, 1, 16, 32)),
        "gpt": partial(gpt, *near(16, 64), heads * head, heads, 2, *near(96)),
        "chain": partial(chain, *near(1024, 1024)),
        "softmax": partial(softmax, *near(1024, 1024)),
    }


NAMED = headline(0)
