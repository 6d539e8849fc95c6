"""LSTM and GRU, by the step and by the sequence. The gates are in PyTorch's order, so its weights load."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeAlias

from typing_extensions import TypeVar

from shaped.core.value import AnyTensor
from shaped.functional.annotations import DT, TensorOf
from shaped.functional.creation import zeros
from shaped.functional.joining import concat, stack
from shaped.functional.products import linear
from shaped.functional.random import dropout
from shaped.nn import initial
from shaped.nn.module import Module
from shaped.nn.sizes import BatchFirst, In, Width, check_call, require_sizes
from shaped.shapes.requirements import require_fraction
from shaped.transforms.control import scan

Depth = TypeVar("Depth", bound=int, default=Any)
Bidirectional = TypeVar("Bidirectional", default=Any)
# The hidden state, and for an LSTM the cell state after it.
State: TypeAlias = Sequence[AnyTensor]
Pair: TypeAlias = "tuple[TensorOf[DT], TensorOf[DT]]"


def _lstm_step(from_input: AnyTensor, from_hidden: AnyTensor, state: State) -> State:
    admit, keep, candidate, emit = (from_input + from_hidden).chunk(4, -1)
    cell = keep.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell


def _gru_step(from_input: AnyTensor, from_hidden: AnyTensor, state: State) -> State:
    new, old = from_input.chunk(3, -1), from_hidden.chunk(3, -1)
    reset, keep = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
    candidate = (new[2] + reset * old[2]).tanh()
    return (candidate + keep * (state[0] - candidate),)


class _Kind(NamedTuple):
    name: str
    gates: int
    states: int
    step: Callable[[AnyTensor, AnyTensor, State], State]


_LSTM, _GRU = _Kind("LSTM", 4, 2, _lstm_step), _Kind("GRU", 3, 1, _gru_step)


class _Gated(Module):
    _kind: ClassVar[_Kind]
    hidden_size: int

    def _add_weights(self, suffix: str, inputs: int, bias: bool) -> None:
        rows = self._kind.gates * self.hidden_size
        for name, columns in (("weight_ih", inputs), ("weight_hh", self.hidden_size)):
            setattr(self, name + suffix, initial.by_fan_in((rows, columns), self.hidden_size))
        for name in ("bias_ih", "bias_hh"):
            setattr(self, name + suffix, initial.by_fan_in((rows,), self.hidden_size) if bias else None)

    def _projected(self, x: AnyTensor, name: str) -> AnyTensor:
        return linear(x, getattr(self, f"weight_{name}"), getattr(self, f"bias_{name}"))

    def _advanced(self, from_input: AnyTensor, state: State, suffix: str) -> State:
        return self._kind.step(from_input, self._projected(state[0], f"hh{suffix}"), state)

    def _first_state(self, x: AnyTensor, hx: Any, *leading: int) -> State:
        if hx is None:
            return [zeros((*leading, self.hidden_size), x.dtype, device=x.device)] * self._kind.states
        return hx if isinstance(hx, tuple) else (hx,)


class _Step(_Gated):
    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        require_sizes(self, 1, input_size=input_size, hidden_size=hidden_size)
        self.input_size, self.hidden_size = input_size, hidden_size
        self._add_weights("", input_size, bias)

    def _run(self, x: AnyTensor, hx: object) -> State:
        check_call(f"{self._kind.name}Cell", self, x, hx)
        return self._advanced(self._projected(x, "ih"), self._first_state(x, hx, *x.shape[:-1]), "")


class _Recurrent(_Gated):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        require_sizes(self, 1, input_size=input_size, hidden_size=hidden_size, num_layers=num_layers)
        require_fraction(self._kind.name, "dropout", dropout)
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.dropout, self.bidirectional = batch_first, dropout, bidirectional
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            for suffix in suffixes:
                self._add_weights(suffix, len(suffixes) * hidden_size if layer else input_size, bias)

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def _run(self, x: AnyTensor, hx: object) -> tuple[AnyTensor, State]:
        check_call(self._kind.name, self, x, hx)
        swapped = self.batch_first and x.ndim == 3
        x = x.transpose(0, 1) if swapped else x
        first = self._first_state(x, hx, self.num_layers * len(self._suffixes(0)), *x.shape[1:-1])
        last: list[State] = []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training and layer > 0)
            outputs = []
            for suffix in self._suffixes(layer):
                output, state = self._scan(x, [each[len(last)] for each in first], suffix)
                outputs.append(output)
                last.append(state)
            x = concat(outputs, -1) if self.bidirectional else outputs[0]
        return x.transpose(0, 1) if swapped else x, [stack(each) for each in zip(*last, strict=True)]

    def _scan(self, x: AnyTensor, state: State, suffix: str) -> tuple[AnyTensor, State]:
        def step(state: State, from_input: AnyTensor) -> tuple[State, AnyTensor]:
            state = self._advanced(from_input, state, suffix)
            return state, state[0]

        first: State = tuple(state)
        last, hidden = scan(step, first, self._projected(x, f"ih{suffix}"), suffix.endswith("reverse"))
        return hidden, last


class LSTMCell(_Step, Generic[In, Width]):
    """One step: `(N, input_size)` and the state `(hidden, cell)`, zeros by default, give the next state.

    >>> hidden, cell = LSTMCell(3, 8)(sh.ones((2, 3)))
    >>> hidden.shape
    (2, 8)
    """

    _kind = _LSTM

    def __call__(self, x: TensorOf[DT], hx: Pair[DT] | None = None) -> Pair[DT]:
        hidden, cell = self._run(x, hx)
        return hidden, cell


class GRUCell(_Step, Generic[In, Width]):
    """One step: `(N, input_size)` and the hidden state, zeros by default, give the next hidden state.

    >>> GRUCell(3, 8)(sh.ones((2, 3))).shape
    (2, 8)
    """

    _kind = _GRU

    def __call__(self, x: TensorOf[DT], hx: TensorOf[DT] | None = None) -> TensorOf[DT]:
        return self._run(x, hx)[0]


class LSTM(_Recurrent, Generic[In, Width, Depth, BatchFirst, Bidirectional]):
    """From `(L, N, input_size)` to `(L, N, D * hidden_size)` and the last `(hidden, cell)`.

    `D` is 2 if `bidirectional`, else 1. Each state is `(D * num_layers, N, hidden_size)`.
    With `batch_first`, the input and the output have `N` first.

    >>> output, (hidden, cell) = LSTM(3, 8, num_layers=2)(sh.ones((5, 4, 3)))
    >>> output.shape, hidden.shape
    ((5, 4, 8), (2, 4, 8))
    """

    _kind = _LSTM

    def __call__(self, x: TensorOf[DT], hx: Pair[DT] | None = None) -> tuple[TensorOf[DT], Pair[DT]]:
        output, (hidden, cell) = self._run(x, hx)
        return output, (hidden, cell)


class GRU(_Recurrent, Generic[In, Width, Depth, BatchFirst, Bidirectional]):
    """As `LSTM`, with one tensor as its state.

    >>> output, hidden = GRU(3, 8, bidirectional=True)(sh.ones((5, 4, 3)))
    >>> output.shape, hidden.shape
    ((5, 4, 16), (2, 4, 8))
    """

    _kind = _GRU

    def __call__(self, x: TensorOf[DT], hx: TensorOf[DT] | None = None) -> Pair[DT]:
        output, (hidden,) = self._run(x, hx)
        return output, hidden
