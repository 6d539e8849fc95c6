"""The sizes of a Mamba language model. The defaults are Mamba-130M's."""

import math
from dataclasses import dataclass


@dataclass
class MambaConfig:
    d_model: int = 768
    n_layer: int = 24
    vocab_size: int = 50277
    d_state: int = 16
    expand: int = 2
    d_conv: int = 4
    dt_rank: int = 0
    pad_vocab_to: int = 8

    def __post_init__(self):
        self.d_inner = self.expand * self.d_model
        if not self.dt_rank:
            self.dt_rank = math.ceil(self.d_model / 16)
        self.vocab_size += -self.vocab_size % self.pad_vocab_to
