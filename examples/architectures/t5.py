"""T5 (Raffel et al., 2020): an encoder and a decoder with relative position biases, in the style of transformers."""

import math

from t5_config import T5Config

import shaped as sh
from shaped import Tensor, nn


class RelativeBias(nn.Module):
    """A learnt score for each head and distance. Far distances share buckets on a log scale."""

    def __init__(self, config: T5Config, bidirectional: bool):
        self.bidirectional = bidirectional
        self.span = config.num_buckets // 2 if bidirectional else config.num_buckets
        self.max_distance = config.max_distance
        self.table = nn.Embedding(config.num_buckets, config.num_heads)

    def __call__(self, query_length, key_length):
        offset = sh.arange(key_length)[None, :] - sh.arange(key_length - query_length, key_length)[:, None]
        distance = offset.abs() if self.bidirectional else (-offset).clamp(min=0)
        exact = self.span // 2
        growth = (distance.clamp(min=1).to_dtype(sh.f32) / exact).log() / math.log(self.max_distance / exact)
        far = (exact + (growth * (self.span - exact)).to_dtype(sh.i64)).clamp(max=self.span - 1)
        buckets = sh.where(distance < exact, distance, far)
        if self.bidirectional:
            buckets += (offset > 0).to_dtype(sh.i64) * self.span
        return self.table(buckets).permute(2, 0, 1).unsqueeze(0)


class T5Attention(nn.Module):
    def __init__(self, config: T5Config):
        self.n_heads = config.num_heads
        self.d_kv = config.d_kv
        self.inner_dim = self.n_heads * self.d_kv
        self.norm = nn.RMSNorm(config.d_model, eps=1e-6)
        self.q = nn.Linear(config.d_model, self.inner_dim, bias=False)
        self.k = nn.Linear(config.d_model, self.inner_dim, bias=False)
        self.v = nn.Linear(config.d_model, self.inner_dim, bias=False)
        self.o = nn.Linear(self.inner_dim, config.d_model, bias=False)

    def __call__(self, hidden_states, bias=None, memory=None, past_key_value=None):
        batch_size = hidden_states.shape[0]

        def split_heads(states):
            return states.reshape_like((batch_size, -1, self.n_heads, self.d_kv)).transpose(1, 2)

        normed = self.norm(hidden_states)
        source = normed if memory is None else memory
        query, key, value = (
            split_heads(self.q(normed)),
            split_heads(self.k(source)),
            split_heads(self.v(source)),
        )
        if past_key_value is not None:
            key = sh.concat([past_key_value[0], key], axis=2)
            value = sh.concat([past_key_value[1], value], axis=2)
        scores = sh.matmul(query, key.transpose(3, 2))
        if bias is not None:
            scores += bias
        context = sh.matmul(scores.softmax(axis=-1), value)
        context = context.transpose(1, 2).reshape_like((batch_size, -1, self.inner_dim))
        return hidden_states + self.o(context), (key, value)


class T5FeedForward(nn.Module):
    def __init__(self, config: T5Config):
        self.norm = nn.RMSNorm(config.d_model, eps=1e-6)
        self.wi = nn.Linear(config.d_model, config.d_ff, bias=False)
        self.gate = nn.Linear(config.d_model, config.d_ff, bias=False) if config.is_gated_act else None
        self.wo = nn.Linear(config.d_ff, config.d_model, bias=False)

    def __call__(self, hidden_states):
        normed = self.norm(hidden_states)
        inner = self.wi(normed).relu() if self.gate is None else self.gate(normed).gelu() * self.wi(normed)
        return hidden_states + self.wo(inner)


class T5Stack(nn.Module):
    def __init__(self, config: T5Config, embed_tokens: nn.Embedding, is_decoder: bool):
        self.embed_tokens = embed_tokens
        self.is_decoder = is_decoder
        self.position_bias = RelativeBias(config, bidirectional=not is_decoder)
        self.blocks = []
        for _ in range(config.num_decoder_layers if is_decoder else config.num_layers):
            layer = [T5Attention(config)]
            if is_decoder:
                layer.append(T5Attention(config))
            self.blocks.append((layer, T5FeedForward(config)))
        self.final_norm = nn.RMSNorm(config.d_model, eps=1e-6)

    def __call__(self, input_ids, attention_mask=None, memory=None, past_key_values=None):
        """`attention_mask` marks the real tokens of the encoder's input, in both stacks."""
        length = input_ids.shape[1]
        past_length = past_key_values[0][0].shape[2] if past_key_values is not None else 0
        bias = self.position_bias(length, past_length + length)
        padding = None
        if attention_mask is not None:
            padding = (1.0 - attention_mask[:, None, None, :].to_dtype(sh.f32)) * -1e9
        if self.is_decoder:
            bias = bias + sh.full((length, past_length + length), -1e9).triu(past_length + 1)
        elif padding is not None:
            bias = bias + padding

        hidden_states = self.embed_tokens(input_ids)
        presents = ()
        for i, (layer, feed_forward) in enumerate(self.blocks):
            past = past_key_values[i] if past_key_values is not None else None
            hidden_states, present = layer[0](hidden_states, bias, past_key_value=past)
            if self.is_decoder:
                hidden_states = layer[1](hidden_states, padding, memory=memory)[0]
            hidden_states = feed_forward(hidden_states)
            presents += (present,)
        return self.final_norm(hidden_states), presents


class T5(nn.Module):
    def __init__(self, config: T5Config):
        self.config = config
        self.shared = nn.Embedding(config.vocab_size, config.d_model)
        self.encoder = T5Stack(config, self.shared, is_decoder=False)
        self.decoder = T5Stack(config, self.shared, is_decoder=True)

    def decode(self, decoder_input_ids, memory, attention_mask=None, past_key_values=None):
        hidden_states, presents = self.decoder(decoder_input_ids, attention_mask, memory, past_key_values)
        return sh.linear(hidden_states * self.config.d_model**-0.5, self.shared.weight), presents

    def __call__(self, input_ids: Tensor, labels: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        memory, _ = self.encoder(input_ids, attention_mask)
        start = sh.full((*labels.shape[:-1], 1), self.config.pad_token_id, dtype=sh.i64)
        logits, _ = self.decode(sh.concat([start, labels[..., :-1]], axis=-1), memory, attention_mask)
        return sh.cross_entropy(logits.flatten(0, 1), labels.flatten())


def main():
    model = T5(
        T5Config(vocab_size=29, d_model=14, d_kv=5, d_ff=22, num_layers=2, num_heads=4, is_gated_act=True)
    )
    input_ids, labels = sh.randint(1, 29, (3, 9)), sh.randint(1, 29, (3, 6))
    batch = {"input_ids": input_ids, "labels": labels, "attention_mask": input_ids > 3}
    print(f"loss {model(**batch).item():.3f}")

    memory, _ = model.encoder(input_ids)
    token, past = sh.zeros((3, 1), dtype=sh.i64), None
    for _ in range(3):
        logits, past = model.decode(token, memory, past_key_values=past)
        token = logits[:, -1].argmax(axis=-1, keepdims=True)
    print(f"third tokens {token.squeeze(1).tolist()}")


if __name__ == "__main__":
    main()
