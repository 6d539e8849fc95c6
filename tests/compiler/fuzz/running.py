"""Runs a program in shaped: eagerly, compiled, or with rounding errors added on purpose."""

import ml_dtypes
import numpy as np

import shaped as sh
from shaped import nn
from shaped.core.device import numpy_dtype
from shaped.core.value import Record, wrap
from tests.compiler.fuzz.programs import FAULTS


def precision(dtype):
    """The relative error that one step may have."""
    return (
        float(ml_dtypes.finfo(numpy_dtype(dtype)).eps) * {2: 1.5, 4: 16, 8: 2048}[numpy_dtype(dtype).itemsize]
    )


def typical(array):
    """The size of an ordinary element, or 1 if that is more."""
    finite = np.abs(array[np.isfinite(array)])
    return max(1.0, float(np.median(finite))) if finite.size else 1.0


def weights(variable):
    """What the loss multiplies a result by."""
    return np.random.default_rng(int(variable.name[1:])).integers(-8, 9, variable.shape) / 8


def differentiated(program):
    """The inputs whose gradients are compared."""
    return [each for each in program.inputs if each.is_float and program.use != "nowhere"]


def shaking(seed):
    """A function that disturbs a tensor, and its gradient, about as another order of operations might."""
    numbers = np.random.default_rng(seed)

    def kernel(xp, x, relative, absolute, _):
        wide = x.astype(np.float64)
        scale, shift = numbers.uniform(-1, 1, (2, *x.shape))
        # Errors inside a composite step, such as attention, spread from its largest elements to the rest.
        size = np.sqrt(np.square(wide[np.isfinite(wide)]).sum() / max(wide.size, 1))
        moved = wide * (1 + relative * scale) + absolute * max(size, 1) * shift
        return np.where(moved == 0, np.copysign(0, shift), moved).astype(x.dtype)

    def derivative(grad, out, x, relative, absolute, error):
        return op(grad, error, error, error)

    op = sh.register_op("shake", rule=lambda x, *_: x, kernel=kernel, derivative=derivative)

    def shake(x, relative, absolute):
        if x.dtype.kind != "float":
            return x
        error = precision(x.dtype)
        return op(x, error * relative, error * absolute, error)

    return shake


class _Shaken(dict):
    """Operands that are disturbed anew at each mention, so that `x / x` does not cancel exactly."""

    def __init__(self, operands, shake, relative):
        super().__init__(operands)
        self._shake, self._relative = shake, relative

    def __getitem__(self, name):
        return self._shake(super().__getitem__(name), self._relative, 0)


class Run:
    """The program with inputs of its own. Calling it gives every result, gradient and cell, by name."""

    def __init__(self, program, transform=lambda function: function, place=lambda x: x, shake=None):
        self.program, self.numbers, self._shake = program, program.numbers, shake
        self._inputs = {each.name: self._input(each, place(each.value)) for each in program.inputs}
        self._arguments = [each.name for each in program.inputs if each.role == "argument"]
        self._given = {name: self._inputs.pop(name) for name in self._arguments}
        self._cells = {each.name: self._inputs[each.name] for each in program.inputs if each.role == "cell"}
        self._weights = {x.name: sh.tensor(weights(x), x.dtype) for x in program.results if x.is_float}
        self._leaves = [each.name for each in differentiated(program)]
        self._count = nn.Buffer(sh.tensor(0))
        self.function = transform(lambda *arguments, **numbers: self._body(arguments, numbers))

    def with_arguments(self, program, place):
        """Take those of another program with the same lines."""
        self.numbers = program.numbers
        self._given = {x.name: self._input(x, place(x.value)) for x in program.inputs if x.role == "argument"}
        return self

    def _input(self, variable, value):
        tracked = variable.name in [each.name for each in differentiated(self.program)]
        if variable.role == "cell":
            return nn.Parameter(value) if tracked else nn.Buffer(value)
        return wrap(value._data, value._signature, Record() if tracked else None)

    def _body(self, arguments, numbers):
        values = {**self._inputs, **dict(zip(self._arguments, arguments, strict=True))}
        for step in self.program.steps:
            operands = {each.name: values[each.name] for each in step.operands}
            if self._shake:
                operands = _Shaken(operands, self._shake, step.rounds)
            if step.theirs is None:
                sh.seed(int(step.name[1:]))
            value = eval(step.ours, {"sh": sh, **numbers}, operands)
            values[step.name] = self._shake(value, not step.exact, step.rounds) if self._shake else value
        found = {each.name: values[each.name] for each in self.program.results}
        if self.program.use in ("inside", "update"):
            found |= self._gradients(found, values)
        if self.program.use == "update":
            self._count.assign(self._count + 1)
            moves = {name: found.pop(f"d{name}") for name in self._cells if f"d{name}" in found}
            for name, move in moves.items():
                self._cells[name].assign(self._cells[name] - move * 0.5)
        return found

    def _weight(self, name, result):
        return self._weights[name]

    def _gradients(self, results, values):
        terms = [(results[x] * self._weight(x, results[x])).sum().to_dtype(sh.f32) for x in self._weights]
        loss = sum(terms, sh.tensor(0.0))
        if not loss.requires_grad:
            return {}
        gradients = loss.backward()
        return {f"d{name}": gradients[values[name]] for name in self._leaves}

    def __call__(self):
        try:
            found = self.function(*self._given.values(), **self.numbers)
        except FAULTS as error:
            if all(step.value is not None for step in self.program.steps):
                raise
            found = {"error": repr(error)}
        else:
            if self.program.use == "outside":
                found |= self._gradients(found, self._inputs | self._given)
        if self.program.use == "update":
            found |= {name: cell.detach() for name, cell in {**self._cells, "count": self._count}.items()}
        return found
