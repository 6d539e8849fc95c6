"""Each library's spelling of the workloads' ops, and of a training step, at its best ordinary settings.

Making one of these imports its library. `prepare` gives the function to time.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.workloads import Workload

RATE = 1e-3


class Shaped:
    add = staticmethod(operator.add)

    def __init__(self, compiled: bool = True, device: str = "cpu") -> None:
        import shaped as sh

        self.sh, self.device = sh, device
        self.compile = sh.jit if compiled else lambda function: function
        self.relu, self.softmax, self.reshape = sh.relu, sh.softmax, sh.reshape_like
        self.gelu = partial(sh.gelu, approximate="tanh")
        self.max_pool = partial(sh.max_pool2d, kernel_size=2)
        self.embedding = sh.embedding
        self.linear = lambda x, weight, bias: x @ weight + bias
        self.layer_norm = lambda x, *affine: sh.layer_norm(x, x.shape[-1], *affine)
        self._recurrent: Any = None

    def conv(self, x: Any, kernel: Any, bias: Any, stride: int, groups: int) -> Any:
        return self.sh.conv2d(x, kernel, bias, stride, kernel.shape[-1] // 2, groups=groups)

    def causal_attention(self, *parts: Any) -> Any:
        by_head = [each.transpose(1, 2) for each in parts]
        return self.sh.scaled_dot_product_attention(*by_head, is_causal=True).transpose(1, 2)

    def lstm(self, x: Any, *weights: Any) -> Any:
        return self._recurrent(x)[0]

    def prepare(self, work: Workload) -> Callable[[], Any]:
        sh = self.sh
        floats = {"float32": sh.f32, "float64": sh.f64, "bfloat16": sh.bf16}[work.dtype]

        def convert(array: np.ndarray) -> Any:
            return sh.tensor(array, floats if array.dtype.kind == "f" else None, device=self.device)

        weights = [sh.nn.Parameter(convert(each)) for each in work.weights]
        inputs, forward = [*map(convert, work.inputs)], partial(work.forward, self, weights)
        if work.labels is None:
            return partial(self.compile(forward), *inputs)
        if inputs[0].ndim == 3:  # a sequence of vectors, whose first four weights are an LSTM's
            layer = self._recurrent = sh.nn.LSTM(weights[0].shape[1], weights[1].shape[1])
            layer.weight_ih_l0, layer.weight_hh_l0, layer.bias_ih_l0, layer.bias_hh_l0 = weights[:4]
        optimizer = sh.optim.Adam(weights, RATE)

        def step(x: Any, labels: Any) -> Any:
            loss = sh.cross_entropy(forward(x), labels)
            optimizer.step(loss.backward())
            return loss

        return partial(self.compile(step), *inputs, convert(work.labels))

    def to_numpy(self, result: Any) -> np.ndarray:
        return result.to_dtype(self.sh.f64).numpy()


class Torch:
    add = staticmethod(operator.add)

    def __init__(self, compiled: bool = False, device: str = "cpu") -> None:
        import torch
        from torch.nn import functional

        self.torch, self.functional, self.device = torch, functional, device
        self.compile = torch.compile if compiled else lambda function: function
        self.relu, self.reshape, self.embedding = torch.relu, torch.reshape, functional.embedding
        self.softmax = partial(torch.softmax, dim=-1)
        self.gelu = partial(functional.gelu, approximate="tanh")
        self.max_pool = partial(functional.max_pool2d, kernel_size=2)
        self.linear = lambda x, weight, bias: functional.linear(x, weight.t(), bias)
        self.layer_norm = lambda x, *affine: functional.layer_norm(x, x.shape[-1:], *affine)

    def conv(self, x: Any, kernel: Any, bias: Any, stride: int, groups: int) -> Any:
        return self.functional.conv2d(x, kernel, bias, stride, kernel.shape[-1] // 2, groups=groups)

    def causal_attention(self, *parts: Any) -> Any:
        by_head = [each.transpose(1, 2) for each in parts]
        return self.functional.scaled_dot_product_attention(*by_head, is_causal=True).transpose(1, 2)

    def lstm(self, x: Any, *weights: Any) -> Any:
        blank = x.new_zeros((1, x.shape[1], weights[1].shape[1]))
        return self.torch.lstm(x, (blank, blank), weights, True, 1, 0.0, True, False, False)[0]

    def prepare(self, work: Workload) -> Callable[[], Any]:
        torch = self.torch

        def convert(array: np.ndarray) -> Any:
            dtype = getattr(torch, work.dtype) if array.dtype.kind == "f" else None
            made = torch.tensor(array, dtype=dtype, device=self.device)
            return made.contiguous(memory_format=torch.channels_last) if made.ndim == 4 else made

        weights = [torch.nn.Parameter(convert(each)) for each in work.weights]
        inputs = [*map(convert, work.inputs)]

        def forward(*arguments: Any) -> Any:
            return work.forward(self, weights, *arguments)

        if work.labels is None:
            return partial(self.compile(forward), *inputs)
        optimizer = torch.optim.Adam(weights, RATE, fused=True)
        loss_of = self.compile(lambda x, labels: self.functional.cross_entropy(forward(x), labels))

        def step(x: Any, labels: Any) -> Any:
            (loss := loss_of(x, labels)).backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss

        return partial(step, *inputs, convert(work.labels))

    def to_numpy(self, result: Any) -> np.ndarray:
        return result.detach().double().cpu().numpy()


class Jax:
    add = staticmethod(operator.add)

    def __init__(self) -> None:
        import jax

        self.jax, self.reshape = jax, jax.numpy.reshape
        self.relu, self.gelu, self.softmax = jax.nn.relu, jax.nn.gelu, jax.nn.softmax
        self.causal_attention = partial(jax.nn.dot_product_attention, is_causal=True)
        self.embedding = lambda tokens, table: table[tokens]
        self.linear = lambda x, weight, bias: x @ weight + bias
        self.layer_norm = lambda x, scale, shift: jax.nn.standardize(x, epsilon=1e-5) * scale + shift

    def conv(self, x: Any, kernel: Any, bias: Any, stride: int, groups: int) -> Any:
        padding = [(kernel.shape[-1] // 2,) * 2] * 2
        made = self.jax.lax.conv_general_dilated(
            x, kernel, (stride,) * 2, padding, feature_group_count=groups
        )
        return made + bias.reshape(-1, 1, 1)

    def max_pool(self, x: Any) -> Any:
        window = (1, 1, 2, 2)
        return self.jax.lax.reduce_window(x, -np.inf, self.jax.lax.max, window, window, "VALID")

    def lstm(self, x: Any, from_input: Any, from_hidden: Any, *biases: Any) -> Any:
        jnp, sigmoid = self.jax.numpy, self.jax.nn.sigmoid

        def advance(state: Any, projected: Any) -> Any:
            admit, keep, candidate, emit = jnp.split(projected + state[0] @ from_hidden.T, 4, -1)
            cell = sigmoid(keep) * state[1] + sigmoid(admit) * jnp.tanh(candidate)
            hidden = sigmoid(emit) * jnp.tanh(cell)
            return (hidden, cell), hidden

        blank = jnp.zeros((x.shape[1], from_hidden.shape[1]), x.dtype)
        return self.jax.lax.scan(advance, (blank, blank), x @ from_input.T + sum(biases))[1]

    def prepare(self, work: Workload) -> Callable[[], Any]:
        jax, jnp = self.jax, self.jax.numpy
        jax.config.update("jax_enable_x64", work.dtype == "float64")

        def convert(array: np.ndarray) -> Any:
            return jnp.array(array, work.dtype if array.dtype.kind == "f" else None)

        inputs, forward = [*map(convert, work.inputs)], partial(work.forward, self)
        if work.labels is None:
            compiled = jax.jit(partial(forward, []))
            return lambda: compiled(*inputs).block_until_ready()

        def loss_of(weights: Any, x: Any, labels: Any) -> Any:
            return -jax.nn.log_softmax(forward(weights, x))[jnp.arange(len(labels)), labels].mean()

        def adam(turn: Any, gradient: Any, weight: Any, first: Any, second: Any) -> Any:
            first, second = first + (gradient - first) * 0.1, second + (gradient**2 - second) * 0.001
            change = first * (RATE / (1 - 0.9**turn)) / (jnp.sqrt(second / (1 - 0.999**turn)) + 1e-8)
            return weight - change.astype(weight.dtype), first, second

        @partial(jax.jit, donate_argnums=(0, 1))
        def update(turn: Any, slots: Any, *batch: Any) -> Any:
            loss, gradients = jax.value_and_grad(loss_of)([slot[0] for slot in slots], *batch)
            return (
                loss,
                turn + 1,
                [adam(turn, each, *slot) for each, slot in zip(gradients, slots, strict=True)],
            )

        state = [
            jnp.float32(1),
            [(convert(each), convert(each * 0), convert(each * 0)) for each in work.weights],
        ]
        batch = (*inputs, convert(work.labels))

        def step() -> Any:
            loss, *state[:] = update(*state, *batch)
            return loss.block_until_ready()

        return step

    def to_numpy(self, result: Any) -> np.ndarray:
        return np.asarray(result, np.float64)


LIBRARIES = {
    "shaped": Shaped,
    "shaped eager": partial(Shaped, compiled=False),
    "torch": Torch,
    "torch.compile": partial(Torch, compiled=True),
    "jax": Jax,
}
PEERS = ("torch", "torch.compile", "jax")
