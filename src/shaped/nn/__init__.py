"""Modules, the cells that they hold, and the layers."""

from shaped.nn.activations import (
    GELU,
    Dropout,
    Identity,
    LeakyReLU,
    LogSoftmax,
    PReLU,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Tanh,
)
from shaped.nn.cells import Buffer, Parameter
from shaped.nn.containers import AddInto, Residual, Sequential, SplitInto
from shaped.nn.ema import EMA
from shaped.nn.linear import Embedding, Linear
from shaped.nn.module import Module
from shaped.nn.state import Stateful

__all__ = [
    "EMA",
    "GELU",
    "AddInto",
    "Buffer",
    "Dropout",
    "Embedding",
    "Identity",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "Module",
    "PReLU",
    "Parameter",
    "ReLU",
    "Residual",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "SplitInto",
    "Stateful",
    "Tanh",
]
