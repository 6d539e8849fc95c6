"""Layers, optimizers, batches and checkpoints work on the GPU as on the CPU."""

import pytest

import shaped as sh
from shaped import nn, optim
from tests.cuda.comparing import whole_numbers

MODELS = {
    "batch norm": lambda: nn.Sequential(nn.Conv1d(5, 4, 3), nn.BatchNorm1d(4), nn.PReLU(), nn.MaxPool1d(2)),
    "transformer": lambda: nn.TransformerEncoderLayer(8, 2, 16),
    "lstm": lambda: nn.LSTM(8, 3),
    "gru": lambda: nn.GRU(8, 3, bidirectional=True),
}
OPTIMIZERS = {
    "batch norm": lambda parameters: optim.SGD(parameters, 0.1, momentum=0.9),
    "transformer": lambda parameters: optim.SGD(parameters, 0.1, weight_decay=0.1),
    "lstm": lambda parameters: optim.AdamW(parameters, 0.1, amsgrad=True),
    "gru": lambda parameters: optim.RMSprop(parameters, 0.01),
}


def trained(name, device, mode, folder, dtype=sh.f32):
    """The losses of a run that is rolled back to a checkpoint, then that of its average model."""
    sh.seed(0)
    model = MODELS[name]().to(device).to_dtype(dtype)
    optimizer, average = OPTIMIZERS[name](model.parameters()), nn.EMA(model, 0.5)
    schedule = optim.CosineAnnealingLR(optimizer, 8)
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule}

    def loss_of(module, x):
        out = module(x)
        return (out[0] if isinstance(out, tuple) else out).tanh().mean()

    @mode
    def step(x):
        loss = loss_of(model, x)
        optimizer.step(optim.clip_grad_norm(loss.backward(), 0.5))
        schedule.step()
        average.update()
        return loss

    rows, losses = whole_numbers((4, 5, 8), dtype).to(device), []
    sh.io.save_checkpoint(folder / device, parts)
    for _ in range(2):
        losses += [step(x).item() for x, _ in sh.data.batches(rows, rows, batch_size=2)]
        sh.io.load_checkpoint(folder / device, parts)
    return [*losses, loss_of(average.module.eval(), rows).item()]


@pytest.mark.parametrize("name", MODELS)
def test_a_run(name, mode, tmp_path):
    expected = trained(name, "cpu", lambda function: function, tmp_path)
    assert trained(name, "cuda", mode, tmp_path) == pytest.approx(expected, abs=1e-4)


def test_a_run_in_bf16(tmp_path):
    expected = trained("batch norm", "cpu", sh.jit, tmp_path, sh.bf16)
    assert trained("batch norm", "cuda", sh.jit, tmp_path, sh.bf16) == pytest.approx(expected, abs=0.01)
