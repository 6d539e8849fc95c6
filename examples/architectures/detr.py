"""DETR (Carion et al., 2020): detection as the prediction of a set, in the style of its authors' code."""

import copy
import math
from itertools import pairwise

from detr_config import get_args_parser

import shaped as sh
from shaped import Tensor, nn


def sine_positions(mask: Tensor, features: int, temperature=10000):
    """(B, 2 * features, H, W) codes for the pixels that `mask` does not mark as padding."""
    real = (~mask).to_dtype(sh.f32)
    y, x = real.cumsum(1), real.cumsum(2)
    y = y / (y[:, -1:, :] + 1e-6) * math.tau
    x = x / (x[:, :, -1:] + 1e-6) * math.tau
    periods = temperature ** (sh.arange(0, features, 2, dtype=sh.f32) / features)
    codes = []
    for coordinate in (y, x):
        angles = coordinate[..., None] / periods[None, None, None, :]
        codes.append(sh.stack((angles.sin(), angles.cos()), axis=4).flatten(3))
    return sh.concat(codes, axis=3).permute(0, 3, 1, 2)


class MLP(nn.Module):
    def __init__(self, input_dim, hidden_dim, output_dim, num_layers):
        sizes = [input_dim] + [hidden_dim] * (num_layers - 1) + [output_dim]
        self.layers = [nn.Linear(n, k) for n, k in pairwise(sizes)]

    def __call__(self, x):
        for layer in self.layers[:-1]:
            x = sh.relu(layer(x))
        return self.layers[-1](x)


class EncoderLayer(nn.Module):
    def __init__(self, d_model, nhead, dim_feedforward):
        self.self_attn = nn.MultiheadAttention(d_model, nhead)
        self.ffn = MLP(d_model, dim_feedforward, d_model, 2)
        self.norm1 = nn.LayerNorm(d_model)
        self.norm2 = nn.LayerNorm(d_model)

    def attend(self, x, pos: Tensor | None, padding: Tensor | None = None):
        q = k = x if pos is None else x + pos
        return self.norm1(x + self.self_attn(q, k, value=x, key_padding_mask=padding)[0])

    def __call__(self, src, pos: Tensor | None = None, padding: Tensor | None = None):
        src = self.attend(src, pos, padding)
        return self.norm2(src + self.ffn(src))


class DecoderLayer(nn.Module):
    def __init__(self, d_model, nhead, dim_feedforward):
        self.own = EncoderLayer(d_model, nhead, dim_feedforward)
        self.cross_attn = nn.MultiheadAttention(d_model, nhead)
        self.norm = nn.LayerNorm(d_model)

    def __call__(self, tgt, memory, pos, query_pos, padding: Tensor | None = None):
        tgt = self.own.attend(tgt, query_pos)
        found, _ = self.cross_attn(tgt + query_pos, memory + pos, memory, key_padding_mask=padding)
        tgt = self.norm(tgt + found)
        return self.own.norm2(tgt + self.own.ffn(tgt))


def clones(module, count):
    return [copy.deepcopy(module) for _ in range(count)]


class DETR(nn.Module):
    def __init__(self, args):
        self.hidden_dim = hidden_dim = args.hidden_dim
        layers = []
        for inputs, outputs in pairwise([3, *args.backbone_widths]):
            layers.extend([nn.Conv2d(inputs, outputs, 3, 2, 1), nn.GroupNorm(1, outputs), nn.ReLU()])
        self.backbone = nn.Sequential(*layers)
        self.input_proj = nn.Conv2d(args.backbone_widths[-1], hidden_dim, kernel_size=1)
        self.encoder = clones(EncoderLayer(hidden_dim, args.nheads, args.dim_feedforward), args.enc_layers)
        self.decoder = clones(DecoderLayer(hidden_dim, args.nheads, args.dim_feedforward), args.dec_layers)
        self.query_embed = nn.Embedding(args.num_queries, hidden_dim)
        self.class_embed = nn.Linear(hidden_dim, args.num_classes + 1)
        self.bbox_embed = MLP(hidden_dim, hidden_dim, 4, 3)

    def __call__(self, images: Tensor, mask: Tensor):
        src = self.input_proj(self.backbone(images))
        mask = sh.interpolate(mask[None].to_dtype(sh.f32), size=src.shape[-2:]).to_dtype(sh.boolean)[0]
        pos = sine_positions(mask, self.hidden_dim // 2).flatten(2).permute(2, 0, 1)
        memory, padding = src.flatten(2).permute(2, 0, 1), mask.flatten(1)
        for layer in self.encoder:
            memory = layer(memory, pos, padding)

        query_pos = self.query_embed.weight.unsqueeze(1).repeat(1, src.shape[0], 1)
        tgt = sh.zeros_like(query_pos)
        intermediate = []
        for layer in self.decoder:
            tgt = layer(tgt, memory, pos, query_pos, padding)
            intermediate.append(tgt)
        states = sh.stack(intermediate).transpose(1, 2)
        logits, boxes = self.class_embed(states), self.bbox_embed(states).sigmoid()
        return {"pred_logits": logits[-1], "pred_boxes": boxes[-1], "aux_logits": logits[:-1]}


def box_corners(boxes):
    cx, cy, w, h = boxes.unbind(-1)
    return sh.stack([cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2], axis=-1)


def box_iou(first, second):
    """The overlap of each of N boxes with each of M, all given by their corners."""
    top_left = sh.maximum(first[:, None, :2], second[None, :, :2])
    bottom_right = sh.minimum(first[:, None, 2:], second[None, :, 2:])
    shared = (bottom_right - top_left).clamp(min=0).prod(axis=2)
    area1, area2 = ((b[:, 2] - b[:, 0]) * (b[:, 3] - b[:, 1]) for b in (first, second))
    return shared / (area1[:, None] + area2[None, :] - shared)


def matching_cost(outputs, labels, boxes):
    """(B, queries, targets): the cost of giving each target to each query."""
    batch, queries = outputs["pred_logits"].shape[:2]
    probs = outputs["pred_logits"].flatten(0, 1).softmax(-1)
    predicted = outputs["pred_boxes"].flatten(0, 1)
    distance = (predicted[:, None] - boxes[None]).abs().sum(-1)
    cost = 5 * distance - probs[:, labels] - 2 * box_iou(box_corners(predicted), box_corners(boxes))
    return cost.reshape_like((batch, queries, -1))


def main():
    sizes = "--backbone_widths 6 10 --hidden_dim 24 --dim_feedforward 17 --nheads 2 --num_queries 11 --num_classes 12"
    args = get_args_parser().parse_args(f"{sizes} --enc_layers 1 --dec_layers 2".split())
    images = sh.normal((5, 3, 28, 36))
    mask = (sh.arange(36) >= 30).broadcast_like((5, 28, 36))
    cost = matching_cost(DETR(args)(images, mask), sh.randint(0, 12, (8,)), sh.uniform((8, 4)))
    print(f"cheapest queries {cost[0].argmin(axis=0).tolist()}")


if __name__ == "__main__":
    main()
