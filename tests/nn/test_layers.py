"""Every layer trains as PyTorch's does, and gives the shapes that its static rule says."""

import copy
import inspect
import pickle

import numpy as np
import pytest
import torch

import shaped as sh
from shaped import nn
from shaped.shapes.layers import LAYERS
from shaped.shapes.types import TensorType

STEPS = 20
CAUSAL = np.triu(np.ones((5, 5), bool), 1)
PADDING = np.arange(5) >= np.array([[5], [3]])
BLOCK = {"d_model": 8, "nhead": 2, "dim_feedforward": 12, "dropout": 0.0}


def case(name, settings, *inputs, **options):
    """An input is a shape to fill with floats, an array, or a list of either that is passed as a tuple."""
    return pytest.param(name, settings, inputs, options, id="-".join([name, *settings, *options]))


def conv(**more):
    return {"in_channels": 4, "out_channels": 6, "kernel_size": 3, **more}


def attention(**more):
    return {"embed_dim": 8, "num_heads": 2, **more}


def recurrent(**more):
    return {"input_size": 3, "hidden_size": 4, **more}


CASES = [
    case("Linear", {"in_features": 3, "out_features": 4}, (2, 5, 3)),
    case("Linear", {"in_features": 3, "out_features": 4, "bias": False}, (3,)),
    case("Embedding", {"num_embeddings": 5, "embedding_dim": 3}, np.array([[0, 4, 4], [1, 0, 2]])),
    case("Embedding", {"num_embeddings": 5, "embedding_dim": 3, "padding_idx": -1}, np.array([0, 4, 4])),
    case("Conv1d", conv(stride=2, padding=1, dilation=2, groups=2), (2, 4, 9)),
    case("Conv1d", conv(kernel_size=5, padding="same", bias=False), (4, 9)),
    case("Conv2d", conv(), (2, 4, 6, 5)),
    case("Conv2d", conv(kernel_size=(3, 2), stride=(2, 1), padding=(1, 0), groups=2), (2, 4, 6, 5)),
    case("ConvTranspose1d", conv(stride=2), (2, 4, 5)),
    case("ConvTranspose2d", conv(stride=2, padding=1, output_padding=1, groups=2, dilation=2), (2, 4, 3, 4)),
    case("BatchNorm1d", {"num_features": 3}, (6, 3)),
    case("BatchNorm1d", {"num_features": 3, "affine": False, "momentum": 0.3}, (2, 3, 4)),
    case("BatchNorm2d", {"num_features": 3, "eps": 0.1}, (2, 3, 4, 2)),
    case("BatchNorm2d", {"num_features": 3, "track_running_stats": False}, (2, 3, 4, 2)),
    case("LayerNorm", {"normalized_shape": 4}, (2, 3, 4)),
    case("LayerNorm", {"normalized_shape": (3, 4), "bias": False}, (2, 3, 4)),
    case("LayerNorm", {"normalized_shape": 4, "elementwise_affine": False}, (2, 4)),
    case("RMSNorm", {"normalized_shape": 4}, (2, 3, 4)),
    case("GroupNorm", {"num_groups": 2, "num_channels": 6}, (2, 6, 3, 2)),
    case("MaxPool1d", {"kernel_size": 2}, (2, 3, 7)),
    case("MaxPool2d", {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}, (2, 3, 6, 7)),
    case("AvgPool1d", {"kernel_size": 3, "stride": 1}, (2, 3, 7)),
    case("AvgPool2d", {"kernel_size": 3, "padding": 1, "count_include_pad": False}, (2, 3, 6, 7)),
    case("AdaptiveAvgPool2d", {"output_size": (2, 3)}, (2, 3, 6, 7)),
    case("AdaptiveMaxPool2d", {"output_size": 2}, (2, 3, 6, 7)),
    case("MinPool2d", {"kernel_size": 2}, (2, 3, 4, 4)),
    *[case(f"Global{kind}Pool2d", {}, (2, 3, 4, 4)) for kind in ("Avg", "Max", "Min")],
    case("Flatten", {}, (2, 3, 4)),
    case("Upsample", {"scale_factor": 2}, (2, 3, 2, 3)),
    case("Upsample", {"size": (5, 4), "mode": "bilinear", "align_corners": True}, (2, 3, 2, 3)),
    *[case(name, {}, (2, 3)) for name in ("Identity", "ReLU", "GELU", "SiLU", "Sigmoid", "Tanh", "PReLU")],
    *[case(name, {}, (2, 3)) for name in ("Softmax", "LogSoftmax")],
    case("GELU", {"approximate": "tanh"}, (2, 3)),
    case("LeakyReLU", {"negative_slope": 0.2}, (2, 3)),
    case("PReLU", {"num_parameters": 3, "init": 0.5}, (2, 3, 4)),
    case("MultiheadAttention", attention(), (4, 2, 8), (5, 2, 8), (5, 2, 8), key_padding_mask=PADDING),
    case("MultiheadAttention", attention(bias=False), (4, 8), (5, 8), (5, 8), average_attn_weights=False),
    case(
        "MultiheadAttention",
        attention(kdim=3, vdim=4, batch_first=True),
        (2, 5, 8),
        (2, 5, 3),
        (2, 5, 4),
        attn_mask=CAUSAL,
        key_padding_mask=PADDING,
        need_weights=False,
    ),
    case("MultiheadAttention", attention(), (4, 3, 8), (5, 3, 8), (5, 3, 8), attn_mask=(6, 4, 5)),
    case("TransformerEncoderLayer", BLOCK, (5, 2, 8), src_mask=CAUSAL, src_key_padding_mask=PADDING),
    case(
        "TransformerEncoderLayer",
        {**BLOCK, "activation": "gelu", "norm_first": True, "batch_first": True},
        (2, 5, 8),
    ),
    case("TransformerDecoderLayer", BLOCK, (4, 2, 8), (5, 2, 8), memory_key_padding_mask=PADDING),
    case(
        "Transformer",
        {**BLOCK, "num_encoder_layers": 2, "num_decoder_layers": 1, "batch_first": True},
        (2, 3, 8),
        (2, 5, 8),
        tgt_mask=CAUSAL,
        memory_mask=(5, 3),
        src_mask=(3, 3),
    ),
    case("LSTMCell", recurrent(), (2, 3), [(2, 4), (2, 4)]),
    case("GRUCell", recurrent(bias=False), (3,)),
    case("LSTM", recurrent(), (6, 3)),
    case("LSTM", recurrent(num_layers=2, bidirectional=True), (3, 2, 3), [(4, 2, 4), (4, 2, 4)]),
    case("GRU", recurrent(batch_first=True, bidirectional=True), (2, 5, 3), (2, 2, 4)),
]
every_layer = pytest.mark.parametrize(("name", "settings", "inputs", "options"), CASES)


class Composed(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


NOT_IN_TORCH = {
    "MinPool2d": lambda x: -torch.max_pool2d(-x, 2),
    "GlobalAvgPool2d": lambda x: x.mean((2, 3)),
    "GlobalMaxPool2d": lambda x: x.amax((2, 3)),
    "GlobalMinPool2d": lambda x: x.amin((2, 3)),
    "Softmax": lambda x: x.softmax(-1),
    "LogSoftmax": lambda x: x.log_softmax(-1),
}


def twins(name, settings):
    torch.manual_seed(0)
    theirs = Composed(NOT_IN_TORCH[name]) if name in NOT_IN_TORCH else getattr(torch.nn, name)(**settings)
    ours = getattr(nn, name)(**settings).to_dtype(sh.f64)
    ours.load_state_dict({key: sh.tensor(each.numpy()) for key, each in theirs.double().state_dict().items()})
    return ours, theirs


def arguments(inputs, options, seed, convert):
    random = np.random.default_rng(seed)

    def made(given):
        if isinstance(given, list):
            return tuple(map(made, given))
        if isinstance(given, bool):
            return given
        return convert(random.normal(size=given) if isinstance(given, tuple) else given)

    return [made(each) for each in inputs], {key: made(each) for key, each in options.items()}


def leaves(result):
    if isinstance(result, tuple):
        return [leaf for item in result for leaf in leaves(item)]
    return [] if result is None else [result]


def assert_close(ours, theirs):
    for mine, wanted in zip(ours, theirs, strict=True):
        assert mine.shape == wanted.shape
        np.testing.assert_allclose(mine.numpy(), wanted.detach().numpy(), rtol=1e-7, atol=1e-8)


def loss_of(outputs):
    return sum((each + 0.5).sin().mean() for each in outputs)


@every_layer
def test_trains_as_pytorch_does(name, settings, inputs, options, mode):
    ours, theirs = twins(name, settings)
    # A parameter before the layer checks the gradient of its input, and gives every layer something to train.
    gain, their_gain = (
        nn.Parameter(sh.ones((), sh.f64)),
        torch.ones((), dtype=torch.float64, requires_grad=True),
    )
    optimizer = sh.optim.SGD([gain, *ours.parameters()], lr=0.1)
    their_optimizer = torch.optim.SGD([their_gain, *theirs.parameters()], lr=0.1)

    def run(layer, gain, first, *others, **named):
        return leaves(layer(first if name == "Embedding" else first * gain, *others, **named))

    @mode
    def step(*args, **named):
        outputs = run(ours, gain, *args, **named)
        optimizer.step(loss_of(outputs).backward())
        return outputs

    for seed in range(STEPS):
        args, named = arguments(inputs, options, seed, sh.tensor)
        their_args, their_named = arguments(inputs, options, seed, torch.tensor)
        wanted = run(theirs, their_gain, *their_args, **their_named)
        assert_close(step(*args, **named), wanted)
        their_optimizer.zero_grad()
        loss_of(wanted).backward()
        their_optimizer.step()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_close([gain, *ours.state_dict().values()], [their_gain, *theirs.state_dict().values()])
    assert_close(leaves(ours.eval()(*args, **named)), leaves(theirs.eval()(*their_args, **their_named)))


@every_layer
def test_static_rule_gives_the_real_shapes(name, settings, inputs, options):
    layer = getattr(nn, name)(**settings)
    args, named = arguments(
        inputs, options, 0, lambda x: sh.tensor(x, sh.f32 if x.dtype.kind == "f" else None)
    )
    found = [TensorType(each.dtype, each.shape) for each in leaves(layer(*args, **named))]
    args, named = arguments(inputs, options, 0, lambda x: TensorType(sh.tensor(x.tolist()).dtype, x.shape))
    rule = LAYERS.get(name, lambda x: x)
    stored = {key: each for key, each in settings.items() if key in inspect.signature(rule).parameters}
    assert leaves(rule(*args, **named, **stored)) == found


@pytest.mark.parametrize("name", LAYERS)
def test_rule_mirrors_its_class(name):
    layer = getattr(nn, name)
    declared = inspect.signature(LAYERS[name]).parameters.values()
    stored = [each for each in declared if each.kind is each.KEYWORD_ONLY]
    constructor = inspect.signature(layer.__init__).parameters
    assert [each.default for each in stored] == [constructor[each.name].default for each in stored]
    assert len(stored) == len(getattr(layer, "__parameters__", ()))
    called = list(inspect.signature(layer.__call__).parameters)[1:]
    assert [each.name for each in declared if each not in stored] == called


@every_layer
def test_copies_give_the_same_output(name, settings, inputs, options):
    layer, _ = twins(name, settings)
    args, named = arguments(inputs, options, 0, sh.tensor)
    wanted = [each.tolist() for each in leaves(layer.eval()(*args, **named))]
    for clone in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert [each.tolist() for each in leaves(clone(*args, **named))] == wanted
        assert not {id(each) for each in clone.parameters()} & {id(each) for each in layer.parameters()}


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Linear", (200, 300)),
        ("Embedding", (200, 50)),
        ("Conv2d", (40, 300, 3)),
        ("ConvTranspose2d", (40, 300, 3)),
        ("LSTM", (30, 100)),
        ("MultiheadAttention", (200, 4)),
        ("BatchNorm2d", (3,)),
        ("Transformer", (200, 4, 1, 1, 300)),
    ],
)
def test_starts_with_the_spread_of_pytorch(name, args):
    sh.seed(0)
    torch.manual_seed(0)
    theirs = getattr(torch.nn, name)(*args).state_dict()
    for key, each in getattr(nn, name)(*args).state_dict().items():
        assert np.abs(each.numpy()).mean() == pytest.approx(np.abs(theirs[key].numpy()).mean(), rel=0.2), key


@pytest.mark.parametrize("need_weights", [False, True])
def test_is_causal_needs_no_mask(need_weights):
    layer, x = nn.MultiheadAttention(8, 2), sh.normal((5, 2, 8))
    wanted = layer(x, x, x, attn_mask=sh.tensor(CAUSAL))[0]
    found = layer(x, x, x, need_weights=need_weights, is_causal=True)[0]
    np.testing.assert_allclose(found.numpy(), wanted.numpy(), atol=1e-6)


@pytest.mark.parametrize("need_weights", [False, True])
def test_a_sequence_that_is_all_padding_gives_zeros(need_weights):
    layer, x = nn.MultiheadAttention(8, 2), sh.normal((5, 1, 8), requires_grad=True)
    output, _ = layer(x, x, x, sh.ones((1, 5), sh.boolean), need_weights)
    assert not output.numpy().any()
    assert not output.sum().backward()[x].numpy().any()


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Dropout(0.5),
        lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0.5),
        lambda: nn.Sequential(nn.LSTM(8, 8, 2, dropout=0.5), lambda result: result[0]),
    ],
)
def test_dropout_acts_only_in_train_mode(build, mode):
    layer, x = build(), sh.normal((3, 2, 8))
    run = mode(lambda x: layer(x))
    assert run(x).tolist() != run(x).tolist()
    layer.eval()
    assert run(x).tolist() == run(x).tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Linear(3, 7)(sh.ones((2, 4))), r"\(2, 4\).*size 4.*takes 3"),
        (lambda: nn.Linear(3.0, 7), "Linear: in_features must be an integer"),
        (lambda: nn.Linear(3, -1), "out_features must be at least 0"),
        (lambda: nn.Embedding(3, 2, padding_idx=3), "padding_idx 3"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "in_channels=3 does not divide into 2 groups"),
        (lambda: nn.Conv2d(3, 4, (3, 3, 3)), "kernel_size must be one integer or 2"),
        (lambda: nn.BatchNorm2d(3)(sh.ones((2, 3))), "BatchNorm2d.*rank 4"),
        (lambda: nn.BatchNorm1d(3, affine=False, track_running_stats=False)(sh.ones((2, 4))), "takes 3"),
        (lambda: nn.GroupNorm(2, 4, affine=False)(sh.ones((2, 6))), "takes 4"),
        (lambda: nn.MultiheadAttention(8, 3), "embed_dim=8 does not divide into 3 heads"),
        (
            lambda: nn.TransformerDecoderLayer(8, 2)(sh.ones((2, 5, 8)), sh.ones((2, 7, 8))),
            "batch_first=True",
        ),
        (
            lambda: nn.TransformerEncoderLayer(8, 2)(sh.ones((5, 2, 8)), sh.ones((2, 2))),
            r"\(5, 5\), not \(2, 2\)",
        ),
        (lambda: nn.GRU(3, 4)(sh.ones((5, 2, 3)), sh.ones((2, 4))), r"hx must have shape \(1, 2, 4\)"),
        (lambda: nn.LSTM(3, 4)(sh.ones((0, 2, 3))), "the sequence is empty"),
    ],
)
def test_refuses_sizes_that_do_not_fit(call, message):
    with pytest.raises(sh.ShapeError, match=message):
        call()


def test_a_refused_batch_leaves_the_running_statistics_alone():
    layer = nn.BatchNorm1d(3)
    with pytest.raises(sh.ShapeError, match="more than one value"):
        layer(sh.ones((1, 3)))
    assert layer.num_batches_tracked.item() == 0
    assert layer.running_mean.tolist() == [0, 0, 0]
