"""Ready-made dim variables: `from shaped.dims import B, T, D`.

Each is a `TypeVar` bound to `int`, and means the same size wherever it occurs in one signature or class.
`Batch` stands for any number of axes, as in `Tensor[f32, *Batch, D]`.
"""

from typing import TypeVar, TypeVarTuple

B = TypeVar("B", bound=int)
C = TypeVar("C", bound=int)
D = TypeVar("D", bound=int)
E = TypeVar("E", bound=int)
F = TypeVar("F", bound=int)
H = TypeVar("H", bound=int)
K = TypeVar("K", bound=int)
M = TypeVar("M", bound=int)
N = TypeVar("N", bound=int)
S = TypeVar("S", bound=int)
T = TypeVar("T", bound=int)
V = TypeVar("V", bound=int)
W = TypeVar("W", bound=int)
In = TypeVar("In", bound=int)
Out = TypeVar("Out", bound=int)
Batch = TypeVarTuple("Batch")
