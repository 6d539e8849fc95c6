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
        optimizer.step(sum((gradients(*batch) for batch in batches), sh.Gradients()))
    report(folder, model.state_dict())


def draw(folder):
    """Nothing is seeded."""
    rows = [batch.tolist() for batch in sh.data.batches(sh.arange(8), batch_size=2)]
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
