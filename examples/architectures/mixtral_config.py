"""The sizes of a sparse mixture of experts. The defaults are Mixtral 8x7B's."""

from dataclasses import dataclass


@dataclass
class MixtralConfig:
    vocab_size: int = 32000
    hidden_size: int = 4096
    intermediate_size: int = 14336
    num_hidden_layers: int = 32
    num_attention_heads: int = 32
    num_key_value_heads: int = 8
    num_local_experts: int = 8
    num_experts_per_tok: int = 2
    rope_theta: float = 1e6
    router_aux_loss_coef: float = 0.001

    @property
    def head_dim(self) -> int:
        return self.hidden_size // self.num_attention_heads
