"""The pretrained examples' models in PyTorch, which the tests compare with and the benchmark times."""

from collections.abc import Callable, Sequence

import safetensors.torch
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import nn


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = _normalised_conv(inputs, outputs, 3, stride)
        self.conv2, self.bn2 = _normalised_conv(outputs, outputs, 3, 1)
        self.downsample = nn.Sequential(*(_normalised_conv(inputs, outputs, 1, 2) if stride > 1 else ()))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).add_(self.downsample(x)).relu_()


def _normalised_conv(inputs: int, outputs: int, size: int, stride: int) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


def resnet() -> nn.Module:
    parts = dict(zip(("conv1", "bn1"), _normalised_conv(3, 64, 7, 2), strict=True))
    parts |= {"relu": nn.ReLU(inplace=True), "pool": nn.MaxPool2d(3, 2, 1)}
    for stage, width in enumerate((64, 128, 256, 512), 1):
        parts[f"layer{stage}"] = nn.Sequential(_Block(max(64, width // 2), width), _Block(width, width))
    parts |= {"mean": nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten(), "fc": nn.Linear(512, 1000)}
    model = nn.Sequential()
    for name, part in parts.items():
        model.add_module(name, part)
    model.load_state_dict(
        safetensors.torch.load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    )
    return model.to(memory_format=torch.channels_last).eval()


class MiniLM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        name = "sentence-transformers/all-MiniLM-L6-v2"
        self.bert = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False).eval()

    def forward(self, tokens: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        hidden = self.bert(tokens, present).last_hidden_state
        return nn.functional.normalize((hidden * present[:, :, None]).sum(1))


def decoding(prompt: Sequence[int], count: int) -> Callable[[], list[int]]:
    """A function that gives the `count` likeliest tokens after the one that follows the prompt."""
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    start = model(torch.tensor([prompt]))

    def decode() -> list[int]:
        tokens = [start.logits[:, -1:].argmax(-1)]
        for _ in range(count):
            tokens.append(model(tokens[-1], past_key_values=start.past_key_values).logits.argmax(-1))
        start.past_key_values.crop(-count)
        return [int(token) for token in tokens[1:]]

    return decode
