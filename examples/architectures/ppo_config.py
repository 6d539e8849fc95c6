"""The settings of a PPO run."""

from dataclasses import dataclass


@dataclass
class Args:
    obs_dim: int = 6
    action_dim: int = 2
    hidden_size: int = 64
    num_envs: int = 8
    num_steps: int = 128
    num_iterations: int = 100
    num_minibatches: int = 4
    update_epochs: int = 4
    learning_rate: float = 3e-4
    gamma: float = 0.99
    gae_lambda: float = 0.95
    clip_coef: float = 0.2
    ent_coef: float = 0.01
    vf_coef: float = 0.5
    max_grad_norm: float = 0.5

    # Worked out when training starts.
    batch_size: int = 0
    minibatch_size: int = 0
