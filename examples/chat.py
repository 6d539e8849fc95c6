"""Chat with SmolLM2-135M-Instruct. Replies are printed as they are made.

    python examples/chat.py --bits 4
    python examples/chat.py "What is the capital of France?"

Without a message it reads one from each line of its input.
"""

import argparse
import io
import sys
from collections.abc import Iterator, Sequence
from typing import TypeVar

import smollm
from lora_finetune import load_adapters
from smollm import Cache, SmolLM
from tokenizers.decoders import DecodeStream

import shaped as sh
from shaped import L, Shape, Tensor, f32, i64

T = TypeVar("T", bound=int)
V = TypeVar("V", bound=int)

SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"


def advance(
    model: SmolLM, caches: list[Cache[L[1]]], tokens: Tensor[i64, T], end: int
) -> Tensor[f32, L[49152]]:
    """Read the last tokens of a text of `end`, and give the logits of the next."""
    positions = sh.arange(tokens.shape[0]) + (end - tokens.shape[0])
    return model.logits(model.read(tokens[None], positions, end, caches)[:, -1][:, None])[0, 0]


# `end` is an int argument, so a token costs what the caches hold, and one compiled form serves every length.
decode = sh.jit(advance)


def sample(logits: Tensor[f32, V], temperature: float, top_p: float) -> int:
    """One of the fewest likeliest tokens whose probabilities add up to `top_p`."""
    if not temperature:
        return int(logits.argmax())
    order = logits.argsort(descending=True)
    scaled = (logits[order] - logits.max()) / temperature
    shares = scaled.softmax()
    return int(order[sh.categorical(scaled.masked_fill(shares.cumsum(0) - shares >= top_p, -float("inf")))])


class Conversation:
    """The tokens so far, of which the first `read` are in the caches."""

    def __init__(self, model: SmolLM, capacity: int) -> None:
        self.model, self.capacity = model, capacity
        self.caches: list[Cache[L[1]]] = [Cache(1, capacity) for _ in model.layers]
        self.tokens: list[int] = []
        self.read = 0

    def reply(self, prompt: Sequence[int], most: int, temperature: float, top_p: float) -> Iterator[int]:
        """Up to `most` tokens, or as many as fit. The one that ends the turn is left out."""
        if len(self.tokens) + len(prompt) >= self.capacity:
            raise ValueError(f"the conversation is longer than its {self.capacity} tokens")
        self.tokens += prompt
        for _ in range(min(most, self.capacity - len(self.tokens))):
            logits, self.read = self.logits_after(self.tokens[self.read :], self.read), len(self.tokens)
            token = sample(logits, temperature, top_p)
            if token == smollm.END_OF_TURN:
                return
            self.tokens.append(token)
            yield token

    def logits_after(self, tokens: list[int], start: int) -> Tensor[f32, L[49152]]:
        """Read tokens that follow the first `start` in the caches."""
        given = sh.tensor(tokens, i64).checked[Shape[int]]()
        # A chat has few prompts, so compiling the model for them would not pay.
        step = decode if len(tokens) == 1 else advance
        return step(self.model, self.caches, given, start + len(tokens))


def turn(message: str, is_first: bool) -> str:
    """The model's chat template, from the end of its last reply to the start of its next."""
    start = f"<|im_start|>system\n{SYSTEM}" if is_first else ""
    return f"{start}<|im_end|>\n<|im_start|>user\n{message}<|im_end|>\n<|im_start|>assistant\n"


def typed_lines() -> Iterator[str]:
    try:
        while True:
            yield input("> " if sys.stdin.isatty() else "")
    except EOFError:
        return


def main() -> None:
    parser = argparse.ArgumentParser(description="Chat with SmolLM2.")
    parser.add_argument("message", nargs="?")
    parser.add_argument("--bits", type=int, choices=[32, 16, 8, 4], default=8, help="of each weight")
    parser.add_argument("--temperature", type=float, default=0.3, help="0 takes the likeliest token")
    parser.add_argument("--top-p", type=float, default=0.9)
    parser.add_argument("--tokens", type=int, default=256, help="the most in one reply")
    parser.add_argument("--context", type=int, default=2048, help="the most tokens in the conversation")
    parser.add_argument("--adapters", help="a file that lora_finetune.py wrote")
    options = parser.parse_args()
    if not (options.temperature >= 0 and 0 < options.top_p <= 1 and options.tokens > 0):
        parser.error("--temperature cannot be negative, --top-p is in (0, 1], and --tokens is positive")
    if not 0 < options.context <= smollm.LONGEST:
        parser.error(f"--context is from 1 to {smollm.LONGEST}")
    tokenizer, model = smollm.load_tokenizer(), smollm.load(options.bits)
    if options.adapters:
        load_adapters(model, options.adapters)
    conversation = Conversation(model.freeze(), options.context)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack some of the characters
        sys.stdout.reconfigure(errors="backslashreplace")
    for message in filter(str.strip, typed_lines()) if options.message is None else [options.message]:
        prompt: list[int] = tokenizer.encode(turn(message, not conversation.tokens)).ids
        stream = DecodeStream(skip_special_tokens=True)  # It waits for the rest of a character.
        try:
            for token in conversation.reply(prompt, options.tokens, options.temperature, options.top_p):
                print(stream.step(tokenizer, token) or "", end="", flush=True)
        except ValueError as error:
            parser.exit(1, f"cannot reply: {error}\n")
        print()


if __name__ == "__main__":
    main()
