"""The ported architectures run, train every parameter, and have the properties that define them."""

import importlib
import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import shaped as sh

FOLDER = Path(__file__).parents[2] / "examples" / "architectures"
NAMES = sorted(path.stem.removesuffix("_config") for path in FOLDER.glob("*_config.py"))


@pytest.fixture(autouse=True)
def _eager_and_seeded(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    sh.seed(0)
    with sh.no_compile():
        yield


@pytest.fixture
def port(request):
    """The module that the test is named after."""
    [name] = [name for name in NAMES if request.node.name.startswith(f"test_{name}_")]
    return importlib.import_module(name)


def assert_trains(model, output):
    grads = (output * sh.normal(output.shape)).sum().backward()
    parameters = dict(model.named_parameters())
    assert parameters
    assert [name for name, each in parameters.items() if each not in grads] == []
    assert [name for name, each in parameters.items() if not grads[each].isfinite().all()] == []


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-4, atol=1e-4)


def assert_classifies(model, image_shape, classes):
    """Outside training, an image's scores do not depend on the rest of its batch."""
    images = sh.normal((2, *image_shape))
    logits = model(images)
    assert logits.shape == (2, classes)
    assert_trains(model, logits)
    model.eval()
    assert_close(model(images[1:]), model(images)[1:])


def parameter_count(model):
    return sum(each.size for each in model.parameters())


@pytest.mark.parametrize("name", NAMES)
def test_main_prints_a_finite_result(name, capsys):
    importlib.import_module(name).main()
    printed = capsys.readouterr().out
    assert re.search(r"\d", printed)
    assert not re.search(r"\b(nan|inf)\b", printed)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.py")), ids=lambda path: path.stem)
def test_no_port_escapes_the_checker(path):
    assert not re.search(r"\bAny\b|\bcast\(|type: *ignore", path.read_text(encoding="utf-8"))


def test_swin_classifies(port):
    config = port.SwinConfig((16, 24), 2, 1, 5, embed_dim=6, depths=(2, 2), num_heads=(2, 3), window_size=2)
    assert_classifies(port.SwinTransformer(config), (1, 16, 24), 5)


def test_swin_windows_do_not_wrap_around(port):
    block = port.SwinBlock(6, (8, 12), 2, window_size=4, shift=2, mlp_ratio=1.5)
    x = sh.normal((1, 8, 12, 6))
    changed = block(x.index_put((0, 0, 0), sh.normal((6,))))
    moved = (changed - block(x)).abs().max(axis=-1)[0] > 1e-6
    assert moved.nonzero().tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]


@pytest.mark.parametrize("options", [{}, {"use_grn": True, "layer_scale": None, "drop_path_rate": 0.3}])
def test_convnext_classifies(port, options):
    config = port.ConvNeXtConfig(num_classes=5, depths=(2, 1), dims=(6, 9), **options)
    assert_classifies(port.ConvNeXt(config), (3, 16, 24), 5)


def test_densenet_classifies(port):
    assert_classifies(port.DenseNet(port.DenseNetConfig(4, (3, 1, 2), 6, num_classes=5)), (3, 32, 40), 5)


def test_densenet_121_has_its_published_size(port):
    assert parameter_count(port.DenseNet(port.DenseNetConfig())) == 7_978_856


def test_efficientnet_classifies(port):
    config = port.EfficientNetConfig(width_mult=0.2, depth_mult=0.5, num_classes=5)
    assert_classifies(port.EfficientNet(config), (3, 40, 64), 5)


def test_efficientnet_b0_has_its_published_size(port):
    assert parameter_count(port.EfficientNet(port.EfficientNetConfig())) == 5_288_548


def test_nanogpt_decodes_alike_with_a_cache(port):
    model = port.GPT(port.GPTConfig(block_size=9, vocab_size=11, n_layer=2, n_head=3, n_embd=12))
    tokens = sh.randint(0, 11, (2, 7))
    logits, _, _ = model(tokens, tokens)
    assert logits.shape == (2, 7, 11)
    assert_trains(model, logits)
    cache = None
    for start, stop in [(0, 3), (3, 4), (4, 7)]:
        last, _, cache = model(tokens[:, start:stop], cache=cache)
        assert_close(last, logits[:, stop - 1 : stop])


@pytest.mark.parametrize("gated", [False, True])
def test_t5_decodes_alike_with_a_cache_and_ignores_padding(port, gated):
    model = port.T5(port.T5Config(13, 10, 4, 14, 1, 2, num_heads=3, num_buckets=8, is_gated_act=gated))
    source, target = sh.randint(0, 13, (2, 9)), sh.randint(0, 13, (2, 6))
    mask = (sh.arange(9) < 7).broadcast_like((2, 9))
    logits, _ = model.decode(target, model.encoder(source, mask)[0], mask)
    assert logits.shape == (2, 6, 13)
    assert_trains(model, logits)
    memory, past = model.encoder(source[:, :7])[0], None
    for start, stop in [(0, 3), (3, 4), (4, 6)]:
        part, past = model.decode(target[:, start:stop], memory, past_key_values=past)
        assert_close(part, logits[:, start:stop])


def test_whisper_decodes_alike_with_a_cache(port):
    model = port.Whisper(port.ModelDimensions(5, 7, 1, 11, 9, 2, n_state=12, n_head=3))
    mel, tokens = sh.normal((2, 5, 14)), sh.randint(0, 11, (2, 6))
    logits = model(mel, tokens)
    assert logits.shape == (2, 6, 11)
    assert_trains(model, logits)
    audio, cache = model.encoder(mel), {}
    parts = [model.decoder(part, audio, cache) for part in tokens.split([3, 1, 2], axis=1)]
    assert_close(sh.concat(parts, axis=1), logits)


def test_mamba_steps_as_it_scans(port):
    model = port.Mamba(port.MambaConfig(d_model=10, n_layer=2, vocab_size=13, d_state=3))
    tokens = sh.randint(0, 13, (2, 7))
    logits = model(tokens)
    assert logits.shape == (2, 7, 16)
    assert_trains(model, logits)
    cache = model.allocate_cache(2)
    assert_close(sh.stack([model.step(token, cache) for token in tokens.unbind(1)], axis=1), logits)


def test_mixtral_decodes_alike_with_a_cache(port):
    model = port.Mixtral(port.MixtralConfig(11, 24, 9, 2, 4, 2, num_local_experts=5))
    tokens = sh.randint(0, 11, (3, 7))
    output = model(tokens, labels=tokens)
    assert output.logits.shape == (3, 7, 11)
    assert_trains(model, output.loss)
    cache = port.Cache()
    parts = [model(part, cache=cache).logits for part in tokens.split([4, 1, 2], axis=1)]
    assert_close(sh.concat(parts, axis=1), output.logits)


def test_mixtral_routing_to_every_expert_is_a_dense_mixture(port):
    moe = port.SparseMoe(port.MixtralConfig(11, 6, 9, num_local_experts=4, num_experts_per_tok=4))
    x = sh.normal((2, 5, 6))
    outputs = sh.stack([expert(x) for expert in moe.experts])
    assert_close(moe(x)[0], sh.einsum("ebtd,bte->btd", outputs, moe.router(x).softmax()))


@pytest.mark.parametrize("text_width", [None, 7])
def test_diffusion_unet_keeps_the_shape_and_reads_the_time(port, text_width):
    model = port.UNet(port.UNetConfig(3, (5, 10, 15), 2, 5, text_width, norm_num_groups=5))
    x, times = sh.normal((2, 3, 8, 12)), sh.tensor([3, 700])
    text = text_width and sh.normal((2, 6, text_width))
    noise = model(x, times, text)
    assert noise.shape == x.shape
    assert_trains(model, noise)
    other = model(x, sh.tensor([3, 20]), text)
    assert_close(other[0], noise[0])
    assert (other[1] - noise[1]).abs().max() > 1e-2


def test_ppo_policy_is_a_normal_distribution(port):
    agent = port.Agent(port.Args(obs_dim=4, action_dim=3, hidden_size=7))
    agent.actor_logstd.assign(sh.normal((1, 3)))
    obs = sh.normal((5, 4))
    action, logprob, entropy, value = agent(obs, sh.normal((5, 3)))
    assert value.shape == (5, 1)
    assert_trains(agent, logprob + value[:, 0])
    mean, std, action = (
        torch.tensor(each.numpy()) for each in (agent.actor_mean(obs), agent.actor_logstd.exp(), action)
    )
    assert_close(logprob, torch.distributions.Normal(mean, std).log_prob(action).sum(1))
    assert_close(entropy, torch.distributions.Normal(mean, std).entropy().sum(1))


def test_ppo_advantages_stop_at_the_end_of_an_episode(port):
    args = port.Args(num_steps=3, gamma=0.5, gae_lambda=1.0)
    rewards, values, dones = sh.ones((3, 2)), sh.full((3, 2), 0.25), sh.tensor([[0.0, 0], [0, 1], [0, 0]])
    returns = port.estimate_advantages(rewards, values, dones, sh.full((2,), 8.0), args) + values
    assert returns.tolist() == [[2.75, 1.5], [3.5, 1.0], [5.0, 5.0]]


def test_ppo_learns(port):
    args = port.Args(2, 2, 16, 32, 24, num_iterations=12, num_minibatches=2, learning_rate=1e-2, gamma=0.9)
    history = port.train(args)
    assert history[-1] > history[0] / 2


def test_clip_reads_no_further_than_the_end_of_a_text(port):
    model = port.CLIP(port.CLIPConfig(7, port.VisionConfig(8, 4, 12, 4, 1), port.TextConfig(9, 11, 10, 2, 2)))
    images, texts = sh.normal((2, 3, 8, 8)), sh.randint(0, 10, (3, 8)).index_put((slice(None), 4), 10)
    logits = model(images, texts)
    assert logits.shape == (2, 3)
    assert_trains(model, logits)
    assert_close(model(images, texts[:, :5]), logits)
    assert port.contrastive_loss(sh.zeros((4, 4))).item() == pytest.approx(math.log(4))


def test_detr_predicts_a_set(port):
    args = port.get_args_parser().parse_args(["--backbone_widths", "4", "6", "--num_queries", "7"])
    vars(args).update(hidden_dim=12, dim_feedforward=9, nheads=3, enc_layers=1, dec_layers=3, num_classes=5)
    model, images, mask = port.DETR(args), sh.normal((2, 3, 12, 20)), sh.uniform((2, 12, 20)) < 0.2
    outputs = model(images, mask)
    assert [each.shape for each in outputs.values()] == [(2, 7, 6), (2, 7, 4), (2, 2, 7, 6)]
    assert_trains(model, sh.concat([outputs["pred_logits"], outputs["pred_boxes"]], axis=-1))
    model.query_embed.weight.assign(model.query_embed.weight.flip(0))
    assert_close(model(images, mask)["pred_boxes"].flip(1), outputs["pred_boxes"])


def test_detr_overlaps(port):
    boxes = sh.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2], [5, 5, 6, 6]])
    assert_close(port.box_iou(boxes[:1], boxes), sh.tensor([[1, 1 / 3, 0]]))


def test_gat_does_not_depend_on_how_nodes_are_numbered(port):
    model = port.GAT(6, [4], [3], num_classes=5, dropout=0.5).eval()
    x, edges, order = sh.normal((9, 6)), sh.randint(0, 9, (2, 20)), sh.permutation(9)
    logits = model(x, edges)
    assert logits.shape == (9, 5)
    assert_trains(model, logits)
    assert_close(model(x[order], order.argsort()[edges]), logits[order])
