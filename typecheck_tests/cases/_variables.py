"""The variables of the cases. A run gives them the values in `harness/programs.py`."""

from typing import TypeVar, TypeVarTuple

from shaped import Float, Integer

B = TypeVar("B", bound=int)
T = TypeVar("T", bound=int)
D = TypeVar("D", bound=int)
H = TypeVar("H", bound=int)
K = TypeVar("K", bound=int)
M = TypeVar("M", bound=int)
N = TypeVar("N", bound=int)
Batch = TypeVarTuple("Batch")
DT = TypeVar("DT", bound=Float)
IT = TypeVar("IT", bound=Integer)
