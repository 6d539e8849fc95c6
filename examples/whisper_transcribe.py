"""Transcribe a WAV file with Whisper tiny, from its published weights.

    python examples/whisper_transcribe.py speech.wav

The file is PCM of any rate, width and number of channels. It is transcribed 30 seconds at a time.
"""

import argparse
import io
import json
import math
import sys
import wave
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import shaped as sh
from shaped import L, Shape, Tensor, boolean, f32, f64, i64, nn

T = TypeVar("T", bound=int)
S = TypeVar("S", bound=int)
Hidden: TypeAlias = Tensor[f32, T, L[384]]
Heads: TypeAlias = Tensor[f32, L[6], T, L[64]]
Spectrogram: TypeAlias = Tensor[f32, L[80], L[3000]]

MODEL = "openai/whisper-tiny"
RATE = 16_000
WINDOW = 30 * RATE
LONGEST = 448


def read_wav(path: Path) -> Tensor[f32, int]:
    """Mono samples at 16 kHz, within 1 of zero."""
    with wave.open(str(path)) as file:
        channels, width, rate = file.getnchannels(), file.getsampwidth(), file.getframerate()
        data = np.frombuffer(file.readframes(file.getnframes()), np.uint8)
    if width > 4 or not rate:
        raise wave.Error(f"it has {8 * width}-bit samples at {rate} Hz")
    stored = data[: len(data) - len(data) % (channels * width)].reshape(-1, channels, width)
    words = np.zeros((len(stored), channels, 4), np.uint8)
    words[:, :, 4 - width :] = stored ^ 128 if width == 1 else stored  # 8-bit samples are unsigned
    samples = words.view("<i4").mean((1, 2)) / 2**31
    if rate != RATE and (count := len(samples) * RATE // rate):
        samples = np.fft.irfft(np.fft.rfft(samples), count) * (count / len(samples))
    return sh.tensor(samples, f32).checked[Shape[int]]()


def mel_filters() -> Tensor[f32, L[80], L[201]]:
    """Triangles of equal area on Slaney's scale, which is linear below 1 kHz and logarithmic above."""
    slope = math.log(6.4) / 27
    mels = sh.linspace(0, 15 + math.log(8) / slope, 82)
    edges = (mels < 15).where(mels * (200 / 3), 1000 * ((mels - 15) * slope).exp())[:, None]
    hertz = sh.linspace(0, RATE / 2, 201)[None, :]
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    return (
        ((hertz - low) / (middle - low)).minimum((high - hertz) / (high - middle)).relu() * 2 / (high - low)
    )


def spectrogram(samples: Tensor[f32, T]) -> Spectrogram:
    """Log-mel energies of up to 30 seconds: frames of 25 ms, 10 ms apart."""
    whole = sh.concat([samples, sh.zeros((WINDOW,))])[:WINDOW]
    places = (sh.arange(3000)[:, None] * 160 + sh.arange(400)[None, :] - 200).abs()
    frames = whole[places.minimum(2 * (WINDOW - 1) - places)]  # reflected at both ends
    turns = sh.arange(400, dtype=f64)[:, None] * (math.tau / 400)
    angles, hann = turns * sh.arange(201, dtype=f64)[None, :], 0.5 - 0.5 * turns.cos()
    real, imaginary = (
        frames @ (hann * angles.cos()).to_dtype(f32),
        frames @ (hann * angles.sin()).to_dtype(f32),
    )
    energies = mel_filters() @ (real.square() + imaginary.square()).transpose()
    levels = energies.clamp(min=1e-10).log() / math.log(10)
    return (levels.maximum(levels.max() - 8) + 4) / 4


def heads(x: Hidden[T]) -> Heads[T]:
    return x.reshape_like((x.shape[0], 6, 64)).transpose(0, 1)


class Attention(nn.Module):
    def __init__(self) -> None:
        self.q_proj = nn.Linear(384, 384)
        self.k_proj = nn.Linear(384, 384, bias=False)
        self.v_proj = nn.Linear(384, 384)
        self.out_proj = nn.Linear(384, 384)

    def memory(self, x: Hidden[T]) -> tuple[Heads[T], Heads[T]]:
        return heads(self.k_proj(x)), heads(self.v_proj(x))

    def __call__(
        self,
        x: Hidden[T],
        keys: Heads[S],
        values: Heads[S],
        visible: Tensor[boolean, T, S] | None = None,
    ) -> Hidden[T]:
        mixed = sh.scaled_dot_product_attention(heads(self.q_proj(x)), keys, values, visible)
        return self.out_proj(mixed.transpose(0, 1).reshape_like((x.shape[0], 384)))


class Layer(nn.Module):
    """What the encoder's and the decoder's layers have in common."""

    def __init__(self) -> None:
        self.self_attn_layer_norm = nn.LayerNorm(384)
        self.self_attn = Attention()
        self.final_layer_norm = nn.LayerNorm(384)
        self.fc1 = nn.Linear(384, 1536)
        self.fc2 = nn.Linear(1536, 384)

    def fed_forward(self, x: Hidden[T]) -> Hidden[T]:
        return x + self.fc2(self.fc1(self.final_layer_norm(x)).gelu())


class EncoderLayer(Layer):
    def __call__(self, x: Hidden[L[1500]]) -> Hidden[L[1500]]:
        normed = self.self_attn_layer_norm(x)
        return self.fed_forward(x + self.self_attn(normed, *self.self_attn.memory(normed)))


class DecoderLayer(Layer):
    def __init__(self) -> None:
        super().__init__()
        self.encoder_attn_layer_norm = nn.LayerNorm(384)
        self.encoder_attn = Attention()
        self.keys = nn.Buffer(sh.zeros((6, 448, 64)), persistent=False)
        self.values = nn.Buffer(sh.zeros((6, 448, 64)), persistent=False)
        self.audio_keys = nn.Buffer(sh.zeros((6, 1500, 64)), persistent=False)
        self.audio_values = nn.Buffer(sh.zeros((6, 1500, 64)), persistent=False)

    def listen(self, audio: Hidden[L[1500]]) -> None:
        keys, values = self.encoder_attn.memory(audio)
        self.audio_keys.assign(keys)
        self.audio_values.assign(values)

    def __call__(self, x: Hidden[T], positions: Tensor[i64, T]) -> Hidden[T]:
        normed = self.self_attn_layer_norm(x)
        key, value = self.self_attn.memory(normed)
        places = positions[None, :, None].broadcast_like(key.shape)
        self.keys.assign(self.keys.scatter(1, places, key))
        self.values.assign(self.values.scatter(1, places, value))
        x = x + self.self_attn(normed, self.keys, self.values, sh.arange(448)[None, :] <= positions[:, None])
        x = x + self.encoder_attn(self.encoder_attn_layer_norm(x), self.audio_keys, self.audio_values)
        return self.fed_forward(x)


class Encoder(nn.Module):
    def __init__(self) -> None:
        self.conv1 = nn.Conv1d(80, 384, 3, padding=1)
        self.conv2 = nn.Conv1d(384, 384, 3, stride=2, padding=1)
        self.embed_positions = nn.Embedding(1500, 384)
        self.layers = [EncoderLayer() for _ in range(4)]
        self.layer_norm = nn.LayerNorm(384)

    def __call__(self, mel: Spectrogram) -> Hidden[L[1500]]:
        x = self.conv2(self.conv1(mel[None]).gelu()).gelu()[0].transpose() + self.embed_positions.weight
        for layer in self.layers:
            x = layer(x)
        return self.layer_norm(x)


class Decoder(nn.Module):
    def __init__(self) -> None:
        self.embed_tokens = nn.Embedding(51865, 384)
        self.embed_positions = nn.Embedding(448, 384)
        self.layers = [DecoderLayer() for _ in range(4)]
        self.layer_norm = nn.LayerNorm(384)

    def __call__(self, tokens: Tensor[i64, T], positions: Tensor[i64, T]) -> Tensor[f32, T, L[51865]]:
        """Read `tokens` at `positions`. Every earlier position must have been read already."""
        x: Hidden[T] = self.embed_tokens(tokens) + self.embed_positions(positions)
        for layer in self.layers:
            x = layer(x, positions)
        return sh.linear(self.layer_norm(x), self.embed_tokens.weight)


class Whisper(nn.Module):
    """The attributes have the weights' names."""

    def __init__(self) -> None:
        self.encoder = Encoder()
        self.decoder = Decoder()

    @sh.jit
    def listen(self, mel: Spectrogram) -> None:
        audio = self.encoder(mel)
        for layer in self.decoder.layers:
            layer.listen(audio)

    @sh.jit
    def read(self, token: Tensor[i64], position: Tensor[i64]) -> Tensor[f32, L[51865]]:
        return self.decoder(token[None], position[None])[0]


def load() -> Whisper:
    with nn.uninitialized():
        model = Whisper()
    weights = sh.io.load_safetensors(hf_hub_download(MODEL, "model.safetensors"), mmap=True)
    model.load_state_dict({key.removeprefix("model."): each for key, each in weights.items()})
    return model.freeze()


class Vocabulary:
    """The tokens that have a special meaning."""

    def __init__(self) -> None:
        config = json.loads(Path(hf_hub_download(MODEL, "generation_config.json")).read_bytes())
        self.start: int = config["decoder_start_token_id"]
        self.end: int = config["eos_token_id"]
        self.languages: dict[str, int] = {name[2:-2]: token for name, token in config["lang_to_id"].items()}
        self.task: list[int] = [config["task_to_id"]["transcribe"], config["no_timestamps_token_id"]]
        self.never: list[int] = [*config["suppress_tokens"], *range(self.end + 1, 51865)]
        self.never_first: list[int] = [*self.never, *config["begin_suppress_tokens"]]


def among(tokens: list[int]) -> Tensor[boolean, L[51865]]:
    return sh.tensor(np.isin(np.arange(51865), tokens), boolean).checked[Shape[L[51865]]]()


def transcribe(model: Whisper, words: Vocabulary, mel: Spectrogram, language: str | None) -> Iterator[int]:
    """The likeliest token at each step. Without a `language`, the likeliest is taken."""
    model.listen(mel)
    logits = model.read(sh.tensor(words.start), sh.tensor(0))
    likeliest = int(logits.masked_fill(~among([*words.languages.values()]), -math.inf).argmax())
    prompt = [words.languages[language] if language else likeliest, *words.task]
    for position, token in enumerate(prompt, 1):
        logits = model.read(sh.tensor(token), sh.tensor(position))
    banned, later = among(words.never_first), among(words.never)
    for position in range(len(prompt) + 1, LONGEST):
        if (token := int(logits.masked_fill(banned, -math.inf).argmax())) == words.end:
            return
        yield token
        logits, banned = model.read(sh.tensor(token), sh.tensor(position)), later


def main() -> None:
    parser = argparse.ArgumentParser(description="Transcribe a WAV file with Whisper.")
    parser.add_argument("wav", type=Path)
    parser.add_argument("--language", help="such as en or de; by default it is detected")
    options = parser.parse_args()
    try:
        samples = read_wav(options.wav)
    except (OSError, EOFError, wave.Error) as error:
        parser.error(f"cannot read {options.wav} as a PCM WAV file: {str(error) or 'it is cut short'}")
    words = Vocabulary()
    if options.language and options.language not in words.languages:
        parser.error(f"--language is one of {', '.join(sorted(words.languages))}")
    model, tokenizer = load(), Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack some of the characters
        sys.stdout.reconfigure(errors="backslashreplace")
    for start in range(0, samples.shape[0], WINDOW):
        made = transcribe(model, words, spectrogram(samples[start : start + WINDOW]), options.language)
        print(tokenizer.decode(list(made)).strip(), flush=True)


if __name__ == "__main__":
    main()
