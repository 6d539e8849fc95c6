"""ONNX's checker accepts what is exported, and ONNX Runtime gives our results."""

import zlib
from typing import TypeVar

import numpy as np
import onnx
import onnxruntime
import pytest

import shaped as sh
from shaped import L, Tensor, f32, i64, nn
from tests.export.models import MODELS, SIZES
from tests.functional.programs import PROGRAMS

B, T = TypeVar("B", bound=int), TypeVar("T", bound=int)


class Exported:
    def __init__(self, path):
        onnx.checker.check_model(path, full_check=True)
        self.graph = onnx.load(path).graph
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(path, options)

    def __call__(self, *tensors, **state):
        names = [each.name for each in self.session.get_inputs()]
        return self.session.run(None, dict(zip(names, [x.numpy() for x in tensors], strict=True)) | state)

    def dims(self, values):
        return {x.name: [d.dim_param or d.dim_value for d in x.type.tensor_type.shape.dim] for x in values}

    def ops(self):
        return {node.op_type for node in self.graph.node}


@pytest.fixture
def export(tmp_path):
    def exported(function, *examples):
        sh.export.onnx(function, tmp_path / "model.onnx", *examples)
        return Exported(tmp_path / "model.onnx")

    return exported


def agree(found, wanted, tolerance=2e-5):
    for ours, theirs in zip(wanted if isinstance(wanted, tuple | list) else [wanted], found, strict=False):
        finite = np.abs(ours.numpy()[np.isfinite(ours.numpy())].astype(float))
        np.testing.assert_allclose(theirs, ours.numpy(), 0, tolerance * finite.max(initial=1), strict=True)


WHOLE = {"lenet": {"Conv", "MaxPool"}, "gpt2": {"Softmax", "LayerNormalization"}, "unet": {"ConvTranspose"}}


@pytest.mark.filterwarnings("ignore:T is exported as 5, since lstm.py")
@pytest.mark.parametrize("name", MODELS)
def test_example_models_at_several_sizes(name, export):
    build, inputs = MODELS[name]
    model, calls = build().eval(), [inputs(*sizes) for sizes in SIZES]
    exported, state = export(model, *calls[0]), sh.default_generator.get_state()
    assert WHOLE.get(name, set()) <= exported.ops()
    assert exported.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "B"
    for given in calls:
        sh.default_generator.set_state(state)
        agree(exported(*given), model(*given))


# Dropout reseeds its generator. The others need ops that ONNX lacks.
LEFT_OUT = {
    "dropout",
    "digamma",
    "segments",
    "running",
    "determinants",
    "qr",
    "eigh",
    "svd",
    "lstsq",
    "fft",
    "stft",
}


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name not in LEFT_OUT])
def test_each_op_and_its_gradient(name, export):
    op, *shapes = PROGRAMS[name]
    random = np.random.default_rng(zlib.crc32(name.encode()))
    given = tuple([sh.tensor(random.normal(size=shape), f32) for shape in shapes])

    def function(*given):
        return op(*given), *sh.grad(lambda given: op(*given).sin().sum())(given)

    agree(export(function, *given)(*given), function(*given), 1e-4)


@pytest.mark.parametrize(
    "dtype", [sh.i8, sh.u8, sh.i16, sh.i32, sh.u32, sh.i64, sh.u64, sh.f16, sh.f64], ids=str
)
def test_dtypes_wrap_and_round_as_here(dtype, export):
    x, y = (sh.tensor(each).to_dtype(dtype) for each in ([100, -7, 0, 9, -128], [100, 2, 5, -4, 3]))

    def function(x, y):
        mixed = (x > y).where(x, y).flip(0).pad((1, 2))
        return (
            x * y + x,
            x // y,
            (x >> y) ^ (x << y) if dtype.kind != "float" else -x,
            x ** (y % 7) if dtype.kind != "float" else (x.to_dtype(sh.f64) / 8).erf().to_dtype(sh.f32),
            x % y,
            mixed,
            x.max(),
            x.argsort(),
            x.cumsum(0),
            (x != y).all(),
            x.to_dtype(sh.u8),
        )

    agree(export(function, x, y)(x, y), function(x, y), 0)


def test_names(export):
    layer = nn.Linear(3, 2)

    def function(x: Tensor[f32, B, L[3]], pair: tuple[Tensor[f32, int], Tensor[f32, int]], scale: float):
        return {"scores": layer(x) * scale, "both": sh.concat(list(pair))}

    exported = export(function, sh.ones((1, 3)), (sh.ones((2,)), sh.ones((2,))), 2.0)
    assert exported.dims(exported.graph.input) == {
        "x": ["B", 3],
        "pair_0": ["pair_0_0"],
        "pair_1": ["pair_1_0"],
    }
    assert exported.dims(exported.graph.output)["output_scores"] == ["B", 2]
    assert {"layer.weight", "layer.bias"} <= {each.name for each in exported.graph.initializer}
    x, pair = sh.normal((4, 3)), (sh.normal((1,)), sh.normal((5,)))
    agree(exported(x, *pair), list(function(x, pair, 2.0).values()))


def test_loops_and_branches_stay_whole(export):
    weight = sh.normal((3, 3))

    def function(xs: Tensor[f32, T, B, L[3]]):
        last, all_ = sh.scan(lambda h, x: ((h @ weight + x).tanh(), h.sum(1)), xs[0], xs, reverse=True)
        grown = sh.while_loop(lambda x: x.sum() < 50, lambda x: x * 2 + 1, last.abs())
        return all_, grown, sh.cond(xs.sum() > 0, lambda x: x @ weight, lambda x: -x, last)

    exported = export(function, sh.zeros((4, 2, 3)))
    assert {"Scan", "Loop", "If"} <= exported.ops()
    for xs in (sh.uniform((1, 1, 3)), -sh.uniform((7, 5, 3))):
        agree(exported(xs), function(xs))


def test_a_recurrent_layer_is_a_scan(export):
    layer = nn.LSTM(3, 4, bidirectional=True)

    def function(x: Tensor[f32, T, B, L[3]]):
        return layer(x)[0]

    exported, x = export(function, sh.zeros((4, 2, 3))), sh.normal((9, 1, 3))
    assert "Scan" in exported.ops()
    agree(exported(x), function(x))


def test_state_goes_in_and_out(export):
    total = nn.Buffer(sh.ones((2,)))
    exported = export(lambda x: total.assign(total + x) or total * 10, x := sh.tensor([1.0, 2.0]))
    first, state = exported(x)
    assert [each.name for each in exported.graph.output] == ["output", "next.total"]
    assert (first.tolist(), exported(x, total=state)[0].tolist(), total.tolist()) == (
        [20, 30],
        [30, 50],
        [1, 1],
    )


@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_weights_stay_small(bits, export, tmp_path):
    model = nn.quantize(nn.Sequential(nn.Embedding(9, 256), nn.Linear(256, 256)), bits)

    def function(tokens: Tensor[i64, T]):
        return model(tokens)

    exported = export(function, sh.tensor([1, 2]))
    assert (tmp_path / "model.onnx").stat().st_size < 256 * 256 * bits / 8 * 1.5
    for tokens in (sh.tensor([8]), sh.arange(9)):
        agree(exported(tokens), function(tokens))
    for wrong in (-1, 9):
        with pytest.raises(Exception, match="out of data bounds"):
            exported(sh.tensor([wrong]))


def test_a_size_that_takes_another_branch_is_refused(export):
    def function(x: Tensor[f32, T]):
        return x * 2 if x.shape[0] > 3 else x

    exported = export(function, sh.ones((5,)))
    assert exported(sh.ones((4,)))[0].tolist() == [2] * 4
    with pytest.raises(Exception, match=r"requires T - 4 >= 0, for test_onnx\.py:\d+"):
        exported(sh.ones((3,)))


def test_a_dim_that_python_counts_is_fixed(export):
    def function(x: Tensor[f32, T]):
        return sum(x[at] for at in range(x.shape[0]))

    with pytest.warns(RuntimeWarning, match=r"T is exported as 3, since test_onnx\.py:\d+"):
        exported = export(function, sh.ones((3,)))
    assert exported.dims(exported.graph.input) == {"x": [3]}


def test_weights_beyond_the_limit_go_beside_the_model(export, tmp_path, monkeypatch):
    monkeypatch.setattr("shaped.export.to_onnx.model.MOST_INLINE_BYTES", 1000)
    layer, x = nn.Linear(300, 300), sh.normal((2, 300))
    agree(export(layer, x)(x), layer(x))
    assert (tmp_path / "model.onnx").stat().st_size < 5000 < (tmp_path / "model.onnx.data").stat().st_size


def typed(x: Tensor[f32, B, L[3]]):
    return x


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (
            lambda x: x.apply_binaryf(x, max),
            sh.export.ExportError,
            r"apply_binaryf of f32 .* test_onnx\.py:\d+",
        ),
        (nn.Sequential(nn.Dropout(0.5)), sh.export.ExportError, r"call eval\(\) first"),
        (lambda x: 3, sh.export.ExportError, "returns no tensor"),
        (lambda x: x if x.sum() > 0 else -x, sh.TraceError, "shaped.cond"),
        (lambda x, y: x, TypeError, "missing a required argument: 'y'"),
        (typed, sh.ShapeError, r"\(2, 2\)"),
    ],
)
def test_a_refusal_writes_nothing(function, error, words, export, tmp_path):
    with pytest.raises(error, match=words):
        export(function, sh.ones((2, 2)))
    assert not list(tmp_path.iterdir())
