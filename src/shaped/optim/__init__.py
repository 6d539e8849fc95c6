"""Optimizers, learning-rate schedules and gradient clipping."""

from shaped.optim.adam import Adam, AdamW
from shaped.optim.clipping import clip_grad_norm, clip_grad_value, grad_norm
from shaped.optim.groups import ParameterGroup
from shaped.optim.optimizer import Optimizer
from shaped.optim.rmsprop import RMSprop
from shaped.optim.schedules import (
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    Schedule,
    SequentialLR,
    StepLR,
)
from shaped.optim.sgd import SGD

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "CosineAnnealingLR",
    "ExponentialLR",
    "LambdaLR",
    "LinearLR",
    "Optimizer",
    "ParameterGroup",
    "RMSprop",
    "Schedule",
    "SequentialLR",
    "StepLR",
    "clip_grad_norm",
    "clip_grad_value",
    "grad_norm",
]
