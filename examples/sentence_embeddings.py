"""Compare sentences by meaning with all-MiniLM-L6-v2, a small BERT, from its published weights.

python examples/sentence_embeddings.py "A dog runs." "The puppy is sprinting." "Taxes are due."
"""

import argparse
from collections.abc import Sequence
from typing import TypeAlias, TypeVar

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import shaped as sh
from shaped import L, Shape, Tensor, boolean, f32, i64, nn

B = TypeVar("B", bound=int)
T = TypeVar("T", bound=int)
Hidden: TypeAlias = Tensor[f32, B, T, L[384]]

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LONGEST = 256
EXAMPLES = ["A dog runs across the park.", "The puppy is sprinting on the grass.", "Taxes are due in April."]

# The parts of the file's names, and ours. A longer part comes before one that it contains.
RENAMED = {
    "embeddings.word_embeddings": "words",
    "embeddings.position_embeddings": "positions",
    "embeddings.token_type_embeddings": "segments",
    "embeddings.LayerNorm": "norm",
    "encoder.layer": "layers",
    "attention.self.": "",
    "attention.output.dense": "merge",
    "attention.output.LayerNorm": "attention_norm",
    "intermediate.dense": "widen",
    "output.dense": "narrow",
    "output.LayerNorm": "output_norm",
}


def split_heads(x: Hidden[B, T]) -> Tensor[f32, B, L[12], T, L[32]]:
    return x.unflatten(2, (12, 32)).transpose(1, 2)


class Layer(nn.Module):
    def __init__(self) -> None:
        self.query = nn.Linear(384, 384)
        self.key = nn.Linear(384, 384)
        self.value = nn.Linear(384, 384)
        self.merge = nn.Linear(384, 384)
        self.attention_norm = nn.LayerNorm(384, eps=1e-12)
        self.widen = nn.Linear(384, 1536)
        self.narrow = nn.Linear(1536, 384)
        self.output_norm = nn.LayerNorm(384, eps=1e-12)

    def __call__(self, x: Hidden[B, T], present: Tensor[boolean, B, T]) -> Hidden[B, T]:
        mixed = sh.scaled_dot_product_attention(
            split_heads(self.query(x)),
            split_heads(self.key(x)),
            split_heads(self.value(x)),
            present[:, None, None, :],
        )
        attended = self.attention_norm(x + self.merge(mixed.transpose(1, 2).flatten(2)))
        return self.output_norm(attended + self.narrow(self.widen(attended).gelu()))


class MiniLM(nn.Module):
    def __init__(self) -> None:
        self.words = nn.Embedding(30522, 384)
        self.positions = nn.Embedding(512, 384)
        self.segments = nn.Embedding(2, 384)
        self.norm = nn.LayerNorm(384, eps=1e-12)
        self.layers = [Layer() for _ in range(6)]

    def __call__(self, tokens: Tensor[i64, B, T], present: Tensor[boolean, B, T]) -> Tensor[f32, B, L[384]]:
        """The mean of each sentence's hidden states, scaled to length 1. `present` is false on padding."""
        x = self.norm(
            self.words(tokens) + self.positions(sh.arange(tokens.shape[1])) + self.segments.weight[0]
        )
        for layer in self.layers:
            x = layer(x, present)
        return (x * present[:, :, None].to_dtype(f32)).sum(axis=1).normalize()


def load(name: str = MODEL) -> MiniLM:
    """The model with the weights of `name`. BERT's pooler is of no use to it."""

    def rename(key: str) -> str:
        for theirs, ours in RENAMED.items():
            key = key.replace(theirs, ours)
        return key

    weights = sh.io.load_safetensors(hf_hub_download(name, "model.safetensors"))
    unused = ("pooler.", "embeddings.position_ids")
    model = MiniLM()
    model.load_state_dict({rename(key): each for key, each in weights.items() if not key.startswith(unused)})
    return model.freeze()


def load_tokenizer(name: str = MODEL) -> Tokenizer:
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.enable_truncation(LONGEST)
    tokenizer.enable_padding()
    return tokenizer


def tokenize(
    tokenizer: Tokenizer, sentences: Sequence[str]
) -> tuple[Tensor[i64, int, int], Tensor[boolean, int, int]]:
    """The model's two arguments, padded to the longest sentence."""
    encoded = tokenizer.encode_batch(list(sentences))
    tokens = sh.tensor([each.ids for each in encoded], i64).checked[Shape[int, int]]()
    present = sh.tensor([each.attention_mask for each in encoded], i64).checked[Shape[int, int]]()
    return tokens, present == 1


@sh.jit
def similarities(model: MiniLM, tokens: Tensor[i64, B, T], present: Tensor[boolean, B, T]) -> Tensor[f32, B]:
    """The cosine of each sentence with the first."""
    embeddings = model(tokens, present)
    return embeddings @ embeddings[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the cosine similarity of each sentence to the first.")
    parser.add_argument("sentences", nargs="*", default=EXAMPLES)
    sentences: list[str] = parser.parse_args().sentences
    tokens, present = tokenize(load_tokenizer(), sentences)
    for similarity, sentence in zip(similarities(load(), tokens, present).tolist(), sentences, strict=True):
        print(f"{similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
