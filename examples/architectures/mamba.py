"""Mamba (Gu and Dao, 2023): a selective state space model, run over a sequence or one token at a time."""

from mamba_config import MambaConfig

import shaped as sh
from shaped import nn


class RMSNorm(nn.Module):
    def __init__(self, d_model: int, eps: float = 1e-5):
        self.eps = eps
        self.weight = nn.Parameter(sh.ones((d_model,)))

    def __call__(self, x):
        return self.weight * x * sh.rsqrt(x.pow(2).mean(-1, keepdims=True) + self.eps)


def selective_scan(u, delta, A, B, C):
    """`state = exp(delta A) state + delta B u` and `y = C state`, along axis 1."""
    batch, length, d_inner = u.shape
    decay = sh.exp(sh.einsum("bld,dn->bldn", delta, A))
    drive = sh.einsum("bld,bln,bld->bldn", delta, B, u)
    state = sh.zeros((batch, d_inner, A.shape[1]))
    ys = []
    for t in range(length):
        state = decay[:, t] * state + drive[:, t]
        ys.append(sh.einsum("bdn,bn->bd", state, C[:, t]))
    return sh.stack(ys, axis=1)


class MambaMixer(nn.Module):
    def __init__(self, config: MambaConfig):
        self.config = config
        d_inner = config.d_inner
        self.in_proj = nn.Linear(config.d_model, d_inner * 2, bias=False)
        self.conv1d = nn.Conv1d(d_inner, d_inner, config.d_conv, groups=d_inner, padding=config.d_conv - 1)
        self.x_proj = nn.Linear(d_inner, config.dt_rank + config.d_state * 2, bias=False)
        self.dt_proj = nn.Linear(config.dt_rank, d_inner)
        rates = sh.arange(1, config.d_state + 1, dtype=sh.f32)[None, :].repeat(d_inner, 1)
        self.A_log = nn.Parameter(rates.log())
        self.D = nn.Parameter(sh.ones((d_inner,)))
        self.out_proj = nn.Linear(d_inner, config.d_model, bias=False)

    def select(self, x):
        """The step size, and the input and output maps, that `x` chooses."""
        n = self.config.d_state
        delta, B, C = self.x_proj(x).split([self.config.dt_rank, n, n], axis=-1)
        return sh.softplus(self.dt_proj(delta)), B, C

    def __call__(self, hidden):
        length = hidden.shape[1]
        x, gate = self.in_proj(hidden).chunk(2, axis=-1)
        x = self.conv1d(x.rearrange("b l d -> b d l"))[..., :length]
        x = sh.silu(x.rearrange("b d l -> b l d"))
        delta, B, C = self.select(x)
        y = selective_scan(x, delta, -sh.exp(self.A_log), B, C) + x * self.D
        return self.out_proj(y * sh.silu(gate))

    def step(self, hidden, conv_state, ssm_state):
        x, gate = self.in_proj(hidden).chunk(2, axis=-1)
        conv_state = sh.concat([conv_state[:, :, 1:], x.unsqueeze(-1)], axis=-1)
        x = sh.sum(conv_state * self.conv1d.weight.squeeze(1), axis=-1)
        if self.conv1d.bias is not None:
            x = x + self.conv1d.bias
        x = sh.silu(x)
        delta, B, C = self.select(x)
        decay = sh.exp(-sh.einsum("bd,dn->bdn", delta, self.A_log.exp()))
        ssm_state = ssm_state * decay + (delta * x).unsqueeze(2) * B.unsqueeze(1)
        y = (ssm_state @ C.unsqueeze(-1)).squeeze(-1) + self.D * x
        return self.out_proj(y * sh.silu(gate)), conv_state, ssm_state


class Mamba(nn.Module):
    def __init__(self, config: MambaConfig):
        self.config = config
        self.embedding = nn.Embedding(config.vocab_size, config.d_model)
        self.norms = [RMSNorm(config.d_model) for _ in range(config.n_layer)]
        self.mixers = [MambaMixer(config) for _ in range(config.n_layer)]
        self.norm_f = RMSNorm(config.d_model)
        self.lm_head = nn.Linear(config.d_model, config.vocab_size, bias=False)
        self.embedding.weight = self.lm_head.weight

    def __call__(self, input_ids):
        x = self.embedding(input_ids)
        for norm, mixer in zip(self.norms, self.mixers, strict=True):
            x = x + mixer(norm(x))
        return self.lm_head(self.norm_f(x))

    def allocate_cache(self, batch_size):
        config = self.config
        conv_state = sh.zeros((batch_size, config.d_inner, config.d_conv))
        ssm_state = sh.zeros((batch_size, config.d_inner, config.d_state))
        return dict.fromkeys(range(config.n_layer), (conv_state, ssm_state))

    def step(self, token, cache):
        x = self.embedding(token)
        for i, mixer in enumerate(self.mixers):
            y, conv_state, ssm_state = mixer.step(self.norms[i](x), *cache[i])
            cache[i] = (conv_state, ssm_state)
            x = x + y
        return self.lm_head(self.norm_f(x))


def main():
    model = Mamba(MambaConfig(d_model=18, n_layer=2, vocab_size=29, d_state=5))
    tokens = sh.randint(0, 29, (3, 8))
    loss = sh.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:], axis=-1)
    cache = model.allocate_cache(3)
    token = tokens[:, 0]
    for _ in range(2):
        token = model.step(token, cache).argmax(axis=-1)
    print(f"loss {loss.item():.3f}, third tokens {token.tolist()}")


if __name__ == "__main__":
    main()
