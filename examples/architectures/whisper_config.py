"""The sizes of a Whisper model, which a checkpoint stores as JSON."""

import json
from dataclasses import dataclass


@dataclass
class ModelDimensions:
    n_mels: int
    n_audio_ctx: int
    n_audio_layer: int
    n_vocab: int
    n_text_ctx: int
    n_text_layer: int
    n_state: int
    n_head: int

    @classmethod
    def from_json(cls, text: str) -> "ModelDimensions":
        return cls(**json.loads(text))
