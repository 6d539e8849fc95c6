"""What the ranks run: `python programs.py NAME FOLDER [ARGUMENTS]`."""

import os
import signal
import sys
from pathlib import Path

import shaped as sh
from shaped import distributed, nn, optim


def report(folder, tensors):
    sh.io.save_npz(folder / f"{distributed.rank()}-of-{distributed.size()}", tensors)


def train(folder, mode):
    """Batches of 6 rows in all. An epoch of 11 ends unevenly, and one of 7 leaves a rank without rows."""
    sh.seed(0)
    frozen = nn.Linear(3, 3).to_dtype(sh.f64).freeze()
    model = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2)).to_dtype(sh.f64)
    model[0].weight.assign(model[0].weight + distributed.rank())
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    distributed.replicas.BUCKET_BYTES = 200

    def gradients(inputs, labels):
        return sh.cross_entropy(model(frozen(inputs)), labels).backward()

    def step(inputs, labels):
        optimizer.step(optim.clip_grad_norm(gradients(inputs, labels), 0.5))

    step = sh.jit(step) if mode == "jit" else step
    for rows in (11, 7):
        data = sh.normal((rows, 3), dtype=sh.f64), sh.randint(0, 2, (rows,))
        batches = sh.data.batches(*data, batch_size=6 // distributed.size())
        for _ in range(3):
            for batch in batches:
                step(*batch)
        if mode == "jit":
            step.explain()  # It raises if the step ran eagerly.
        optimizer.step(sum((gradients(*batch) for batch in batches), sh.Gradients()))
    report(folder, model.state_dict())


def masked_mean(out, y):
    mask = (y > 0).to_dtype(sh.f64)
    return (out.square().sum(1) * mask).sum() / mask.sum()


def rooted(out, y):
    count = distributed.sum(sh.tensor(float(out.size), dtype=sh.f64))
    return (distributed.sum(out.square().sum()) / count).sqrt()


CLASS_WEIGHTS = sh.tensor([1.0, 5.0, 0.2], dtype=sh.f64)
LOSSES = {
    "padded": lambda out, y: sh.cross_entropy(out, y, ignore_index=0),
    "weighted": lambda out, y: sh.cross_entropy(out, y, weight=CLASS_WEIGHTS, label_smoothing=0.1),
    "two heads": lambda out, y: sh.cross_entropy(out, y, ignore_index=1) / 2 + sh.cross_entropy(-out, y),
    "masked": masked_mean,
    "divided sum": lambda out, y: (sh.cross_entropy(out, y, reduction="sum") + out.abs().sum()) / len(y),
    "shared sum": lambda out, y: distributed.sum(sh.cross_entropy(out, y, reduction="sum")),
    "root": rooted,
}
REFUSED = {
    "sum": lambda out, y: sh.cross_entropy(out, y, reduction="sum"),
    "own sum": lambda out, y: 0.5 * out.square().sum(),
    "large sum": lambda out, y: sh.mse_loss(wide := out.repeat(1, 9000), wide.detach() + 1, reduction="sum"),
    "root": lambda out, y: sh.rmse_loss(out, out.detach() + 1),
}


def losses(folder, mode):
    """Each loss trains for an epoch whose batches have 6 rows, then 6 and 1 or 5."""
    found = {}

    def epoch(name, loss_of, rows, *extra):
        sh.seed(0)
        model = nn.Sequential(nn.Linear(4, 3), *extra).to_dtype(sh.f64)
        optimizer = optim.SGD(model.parameters(), lr=0.1)

        def forward(x, y):
            return loss_of(model(x), y) + model[0].weight.square().sum().sqrt(), y

        forward = sh.jit(forward) if mode == "forward" else forward

        def step(x, y):
            optimizer.step(forward(x, y)[0].backward())

        step = sh.jit(step) if mode == "jit" else step
        data = sh.normal((rows, 4), dtype=sh.f64), sh.tensor([1, 2, 0, 2, 0, 0, 0, 1, 2, 1, 1, 1, 2][:rows])
        try:
            for x, y in sh.data.batches(*data, batch_size=6 // distributed.size(), shuffle=False):
                step(x, y)
        except sh.GradientError:
            return found.update({f"{name}: refused": sh.tensor(True)})
        if mode != "eager":
            (step if mode == "jit" else forward).explain()
        found.update({f"{name}: {key}": each for key, each in model.state_dict().items()})

    for name, loss_of in LOSSES.items():
        epoch(name, loss_of, 13 if name != "masked" else 11)
    epoch("batch norm", LOSSES["padded"], 11, nn.BatchNorm1d(3), nn.Linear(3, 3))
    for name, loss_of in REFUSED.items():
        epoch(f"plain {name}", loss_of, 6)
    report(folder, found)


def habits(folder):
    sh.seed(0)
    distributed.world.MESSAGE_BYTES = 16
    x, model = sh.normal((7, 4)), nn.Linear(4, 3)
    truth = model(x).argmax(axis=1)

    def score():
        pairs = sh.data.batches(x, truth, batch_size=2)
        return sh.tensor(sum((model(a).argmax(axis=1) == b).sum().item() for a, b in pairs))

    def is_refused(call):
        try:
            call()
        except (RuntimeError, ValueError) as error:
            return sh.tensor("shard=False" in str(error))
        return sh.tensor(False)

    found = {"score before": score()}
    found["other data"] = is_refused(
        lambda: sh.data.batches(x + distributed.rank(), batch_size=2, shuffle=False)
    )
    optimizer = optim.SGD(model.parameters())
    found |= {"score": sh.no_grad()(score)(), "part of a score": is_refused(score)}
    parked, w = iter(sh.data.batches(x, batch_size=8)), sh.tensor(1.0, requires_grad=True)
    next(parked)
    found |= {"slope": (w * 2).backward()[w], "sum": distributed.sum(sh.arange(5))}
    optimizer.step(model(x).sum().backward())
    found |= {"bias": model.bias, "layer": nn.Embedding(2, 2).weight}
    found["split"] = sh.permutation(9, generator=distributed.shared_generator)
    found |= {"own rows": sh.randint(0, 1000, (3,)), "own noise": sh.jit(lambda: sh.normal((3,)))()}
    report(folder, found)


def draw(folder):
    """Nothing is seeded."""
    rows = [batch.tolist() for batch in sh.data.batches(sh.arange(8), batch_size=2, shard=True)]
    saved = folder / "checkpoint"
    state = nn.PReLU(init=distributed.rank() + 1)
    sh.io.save_checkpoint(saved, {"state": state, "random": sh.default_generator})
    mask = sh.ones((100,)).dropout()
    sh.io.load_checkpoint(saved, {"state": state, "random": sh.default_generator})
    found = {
        "rows": sh.tensor(rows),
        "mask": mask,
        "mask again": sh.ones((100,)).dropout(),
        "normal": sh.normal((3,)),
        "loaded": state.weight,
        "mean": distributed.mean(sh.full((2,), distributed.rank(), sh.bf16)),
        "threads": sh.tensor(sh.get_num_threads()),
    }
    report(folder, found)


def fail(folder, how, mode):
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    optimizer = optim.SGD([*first.parameters(), *second.parameters()])

    def step(layer):
        optimizer.step(layer(sh.ones((2,))).sum().backward())

    step = sh.jit(step) if mode == "jit" else step
    for count in range(10):
        failing = count == 3 and distributed.rank() == 1
        if failing and how == "exception":
            raise ValueError("a bad batch")
        if failing and how == "exit":
            sys.exit(0)
        if failing and how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        step(second if failing else first)
        sh.io.save_checkpoint(folder / "checkpoint", {"first": first}, step=count)


if __name__ == "__main__":
    distributed.init()
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
