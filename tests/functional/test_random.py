import copy
import multiprocessing
import pickle

import numpy as np
import pytest
from scipy import stats

import shaped as sh
from shaped import dtypes

COUNT = 200_000
# With fixed seeds these tests are repeatable, and a sound generator fails one in ten thousand of them.
UNLIKELY = 1e-4


@pytest.fixture(autouse=True)
def seeded():
    sh.seed(0)


@pytest.mark.parametrize("dtype", [sh.f32, sh.f64])
def test_distributions(dtype):
    assert (
        stats.kstest(sh.uniform((COUNT,), -1, 3, dtype=dtype).numpy(), stats.uniform(-1, 4).cdf).pvalue
        > UNLIKELY
    )
    assert (
        stats.kstest(sh.normal((COUNT,), 2, 3, dtype=dtype).numpy(), stats.norm(2, 3).cdf).pvalue > UNLIKELY
    )


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_uniform_never_reaches_its_upper_end(dtype):
    x = sh.uniform((COUNT,), 100, 102, dtype=dtype)
    assert x.min() >= 100 and x.max() < 102


def test_neighbours_draws_and_seeds_are_independent():
    first, second = (sh.randint(0, 16, (COUNT,)).numpy() for _ in "ab")
    other = sh.randint(0, 16, (COUNT,), generator=sh.Generator(1)).numpy()
    for a, b in [
        (first[::2], first[1::2]),
        (first[:65536], first[65536:131072]),
        (first, second),
        (first, other),
    ]:
        assert stats.chisquare(np.bincount(16 * a + b, minlength=256)).pvalue > UNLIKELY


def test_values_repeat_as_often_as_chance_has_it():
    repeats = 2**20 - len(np.unique(sh.randint(0, 2**32, (2**20,)).numpy()))
    assert 80 < repeats < 180  # 128 are expected.


@pytest.mark.parametrize("dtype", dtypes.INTEGERS)
def test_randint_covers_a_whole_dtype(dtype):
    least, greatest = dtypes.integer_range(dtype)
    x = sh.randint(least, greatest + 1, (4000,), dtype=dtype).numpy().astype(float)
    assert np.quantile((x - least) / (greatest - least), [0, 0.5, 1]) == pytest.approx([0, 0.5, 1], abs=0.04)


def test_every_permutation_is_as_likely():
    codes = [tuple(sh.permutation(3).tolist()) for _ in range(1200)]
    assert (
        len(set(codes)) == 6 and stats.chisquare([codes.count(each) for each in set(codes)]).pvalue > UNLIKELY
    )


def test_categorical_follows_the_softmax():
    logits = sh.tensor([0.1, 0.0, 0.2, 0.7]).log()[:, None].broadcast_like((4, 20_000))
    counts = np.bincount(logits.categorical(axis=0).numpy())
    assert counts[1] == 0 and stats.chisquare(counts[[0, 2, 3]], [2000, 4000, 14000]).pvalue > UNLIKELY


@pytest.mark.parametrize("p", [0.1, 0.5, 1.0])
def test_dropout_and_its_gradient_share_one_mask(p):
    x = sh.ones((COUNT,), requires_grad=True)
    out = x.dropout(p)
    assert (out == 0).sum().item() / COUNT == pytest.approx(p, abs=0.005)
    assert out.max().item() == pytest.approx(1 / (1 - p) if p < 1 else 0)
    assert (out.sum().backward()[x] == out).all()


def test_attention_drops_weights():
    value = sh.eye(500)
    weights = sh.scaled_dot_product_attention(sh.zeros((20, 4)), sh.zeros((500, 4)), value, dropout_p=0.25)
    assert (weights == 0).sum().item() == pytest.approx(2500, rel=0.1)
    assert weights.max().item() == pytest.approx(1 / 500 / 0.75)


def draw():
    exact = [
        sh.uniform((37,)),
        sh.randint(0, 9, (5,)),
        sh.permutation(6),
        sh.ones((40,)).dropout(),
        sh.zeros((9, 4)).categorical(),
    ]
    return sh.concat([*(x.to_dtype(sh.f32) for x in exact), sh.normal((37,))])


def test_compiled_code_draws_the_eager_stream():
    eager = [draw().numpy() for _ in range(3)]
    compiled = sh.jit(draw)
    sh.seed(0)
    np.testing.assert_allclose([compiled().numpy(), draw().numpy(), compiled().numpy()], eager, atol=1e-5)


def test_a_large_draw_begins_as_a_small_one():
    small, large = (sh.uniform((count,), generator=sh.Generator(3)) for count in (10, COUNT))
    assert small.tolist() == large[:10].tolist()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_generator_goes_on_alike(duplicate):
    generator = sh.Generator(5)
    generator.set_stream(2)
    sh.normal((3,), generator=generator)
    twin = duplicate(generator)
    assert sh.normal((3,), generator=twin).tolist() == sh.normal((3,), generator=generator).tolist()


def test_state_rewinds_and_streams_differ():
    generator = sh.Generator(5)
    state = generator.get_state()
    found = []
    for stream in (0, 1, 0):
        generator.set_state(state)
        generator.set_stream(stream)
        found.append(sh.ones((64,)).dropout(generator=generator).tolist())
    assert found[0] == found[2] != found[1]


def test_forked_workers_draw_apart_and_repeatably():
    def draws():
        sh.seed(0)
        generator, context = sh.Generator(1), multiprocessing.get_context("fork")
        results = context.SimpleQueue()

        def draw():
            results.put((sh.normal(()).item(), sh.normal((), generator=generator).item()))

        for _ in range(2):
            worker = context.Process(target=draw)
            worker.start()
            worker.join()
        draw()
        return [number for _ in range(3) for number in results.get()]

    first = draws()
    assert len(set(first)) == 6
    assert first == draws()
    assert first[4] == sh.normal((), generator=sh.Generator(0)).item()
