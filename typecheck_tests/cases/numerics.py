"""Linear algebra, Fourier transforms, segments and distributions."""

from typing import assert_type

import shaped as sh
from shaped import Add, Div, L, Tensor, f32, i64, linalg, nn
from shaped.distributions import Categorical, MultivariateNormal, Normal, kl_divergence
from typecheck_tests.cases._variables import B, K, N, T


def case_linalg(a: Tensor[f32, B, N, N], b: Tensor[f32, B, N, K], tall: Tensor[f32, L[5], L[3]]) -> None:
    a = a + sh.eye(a.shape[1]) * 9
    assert_type(linalg.solve(a, b), Tensor[f32, B, N, K])
    assert_type(sh.linalg.solve(a, b.sum(2)), Tensor[f32, B, N])
    assert_type(linalg.cholesky(a).diagonal(), Tensor[f32, B, N])
    assert_type(linalg.slogdet(a).logabsdet, Tensor[f32, B])
    assert_type(linalg.eigh(a).eigenvalues, Tensor[f32, B, N])
    assert_type(linalg.svd(tall, full_matrices=False).U, Tensor[f32, L[5], L[3]])
    assert_type(linalg.qr(tall)[1], Tensor[f32, L[3], L[3]])
    assert_type(linalg.lstsq(tall, tall[:, 0]).solution, Tensor[f32, L[3]])
    assert_type(linalg.cdist(b, b), Tensor[f32, B, N, N])
    linalg.inv(tall)  # error: [shape] it needs square matrices, not 5 by 3
    linalg.cholesky(b)  # error: [shape] it needs square matrices, not N by K
    linalg.solve(a, b.transpose())  # error: [shape] the matrix has N rows, and the right-hand side K


def case_fft(x: Tensor[f32, B, T], sound: Tensor[f32, B, L[16000]]) -> None:
    assert_type(sh.fft.rfft(x), Tensor[f32, B, Add[Div[T, L[2]], L[1]], L[2]])
    assert_type(sh.fft.irfft(sh.fft.rfft(x), x.shape[1]), Tensor[f32, B, T])
    assert_type(sh.fft.stft(sound, 400, 160).norm(axis=-1), Tensor[f32, B, L[201], L[101]])
    sh.fft.fft(sound)  # error: [shape] it needs a last axis of 2


def case_functions(x: Tensor[f32, B, T], rows: Tensor[i64, B], columns: Tensor[i64, T]) -> None:
    assert_type(x.topk(1).values, Tensor[f32, B, L[1]])
    assert_type(x.median(1).indices, Tensor[i64, B])
    assert_type(x.permute([1, 0]), Tensor[f32, T, B])
    assert_type(x[:, :, None].broadcast_like((-1, -1, 3)), Tensor[f32, B, T, L[3]])
    assert_type(x.segment_sum(rows, 7), Tensor[f32, L[7], T])
    assert_type(sh.meshgrid(rows, columns << 1)[1], Tensor[i64, B, T])
    assert_type(nn.Conv3d(1, 4, 3)(sh.ones((2, 1, 5, 6, 7))), Tensor[f32, L[2], L[4], L[3], L[4], L[5]])
    x.segment_softmax(columns, 7)  # error: [shape] segments must have shape (B,), not (T,)


def case_distributions(x: Tensor[f32, N, K], y: Tensor[f32, N]) -> None:
    assert_type(Normal(x, 1.0).log_prob(x), Tensor[f32, N, K])
    assert_type(Normal(y, y.exp()).rsample((5,)), Tensor[f32, L[5], N])
    assert_type(kl_divergence(Normal(y, 1.0), Normal(0.0, 1.0)), Tensor[f32, N])
    assert_type(Categorical(logits=x).log_prob(Categorical(logits=x).sample()), Tensor[f32, N])
    assert_type(MultivariateNormal(x, sh.eye(x.shape[1])).log_prob(x), Tensor[f32, N])
    Normal(y[:, None], 1.0).log_prob(y)  # error: [shape] the result would be (N, N)


def prior(x: Tensor[f32, N]) -> Normal[f32, N]:
    return Normal(x, 1.0)


def surprise(p: Normal[f32, N], y: Tensor[f32, N]) -> Tensor[f32, N]:
    return -p.log_prob(y)


def case_distributions_in_annotations(x: Tensor[f32, N], y: Tensor[f32, K]) -> None:
    assert_type(surprise(prior(x), x), Tensor[f32, N])
    surprise(prior(x), y)  # error: [shape] "surprise"
