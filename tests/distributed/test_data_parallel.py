"""Real ranks under mpiexec, on this host alone."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import shaped as sh

PROGRAMS = Path(__file__).with_name("programs.py")
MPIEXEC = [str(Path(sys.executable).with_name("mpiexec")), "-hosts", "127.0.0.1", "-iface", "lo"]
LOCAL = {**os.environ, "UCX_TLS": "self,sm", "FI_TCP_IFACE": "lo", "FI_SOCKETS_IFACE": "lo"}


def launch(ranks, *arguments, options=(), variables=()):
    command = [*([*MPIEXEC, *options, "-n", ranks] if ranks > 1 else []), sys.executable, *arguments]
    return subprocess.run(
        list(map(str, command)), env=LOCAL | dict(variables), capture_output=True, text=True, timeout=120
    )


def reports(ranks, name, folder, *arguments):
    done = launch(ranks, "-W", "error::RuntimeWarning", PROGRAMS, name, folder, *arguments)
    assert done.returncode == 0, done.stderr
    loaded = [sh.io.load_npz(folder / f"{rank}-of-{ranks}") for rank in range(ranks)]
    return [{key: tensor.tolist() for key, tensor in each.items()} for each in loaded]


@pytest.mark.parametrize(("ranks", "mode"), [(2, "eager"), (3, "eager"), (2, "jit")])
def test_ranks_train_as_one_process_with_their_batches_joined(ranks, mode, tmp_path):
    (wanted,) = reports(1, "train", tmp_path, "eager")
    first, *others = reports(ranks, "train", tmp_path, mode)
    assert others == [first] * (ranks - 1)
    for key, values in wanted.items():
        np.testing.assert_allclose(first[key], values, rtol=1e-10)


@pytest.mark.parametrize("mode", ["eager", "jit", "forward"])
def test_each_loss_trains_as_in_one_process_or_is_refused(mode, tmp_path):
    (wanted,) = reports(1, "losses", tmp_path, "eager")
    first, second = reports(2, "losses", tmp_path, mode)
    assert first == second
    refused = {key.partition(":")[0] for key in first if key.endswith("refused")}
    hidden = {"masked"} if mode == "forward" else set()
    assert refused == {"plain sum", "plain own sum", "plain large sum", "plain root", *hidden}
    for key, values in wanted.items():
        if key.partition(":")[0] not in refused:
            np.testing.assert_allclose(first[key], values, rtol=1e-9, atol=1e-12, err_msg=key)


def test_evaluating_sampling_and_an_open_iterator(tmp_path):
    (wanted,) = reports(1, "habits", tmp_path)
    first, second = reports(2, "habits", tmp_path)
    assert (wanted["score"], wanted["slope"]) == (7, 2)
    wanted |= {"other data": True, "part of a score": True, "sum": [0, 2, 4, 6, 8]}
    wanted["bias"] = pytest.approx(wanted["bias"])
    assert first == wanted
    assert {key for key in first if first[key] != second[key]} == {"own rows", "own noise"}


def test_ranks_that_learn_their_number_through_a_port():
    code = "import shaped.distributed as d; d.init(); print(d.size(), end='')"
    assert launch(2, "-c", code, options=["-pmi-port"]).stdout == "22"


@pytest.mark.parametrize(
    ("variables", "is_refused"),
    [
        ({"SLURM_NTASKS": "2", "SLURM_PROCID": "1"}, True),
        ({"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "1", "SLURM_PROCID": "0"}, False),
        ({"WORLD_SIZE": "2", "RANK": "0"}, True),
    ],
)
def test_a_launcher_that_mpi_does_not_know_is_an_error(variables, is_refused):
    done = launch(1, "-c", "import shaped.distributed as d; d.init()", variables=variables)
    assert (bool(done.returncode), "cannot join the 2 ranks" in done.stderr) == (is_refused, is_refused)


def test_what_ranks_share_and_what_is_their_own(tmp_path):
    first, second = reports(2, "draw", tmp_path)
    assert sorted(np.ravel([first["rows"], second["rows"]])) == list(range(8))
    assert first["mask again"] == first["mask"] != second["mask"] == second["mask again"]
    assert first["normal"] == second["normal"]
    assert first["loaded"] == second["loaded"] == [1]
    assert first["mean"] == second["mean"] == [0.5, 0.5]
    assert first["threads"] + second["threads"] <= max(2, len(os.sched_getaffinity(0)))


@pytest.mark.parametrize(
    ("how", "mode", "message"),
    [
        ("exception", "eager", "rank 1 of 2 ends the job: ValueError: a bad batch"),
        ("exit", "eager", "but rank 1 has exited"),
        ("exit", "jit", "but rank 1 has exited"),
        ("branch", "eager", "but rank 1 averages 2 gradients"),
        ("kill", "eager", "Killed"),
    ],
)
def test_one_rank_failing_ends_the_job_and_leaves_a_whole_checkpoint(how, mode, message, tmp_path):
    done = launch(2, PROGRAMS, "fail", tmp_path, how, mode)
    assert done.returncode != 0
    assert message in done.stdout + done.stderr
    assert sh.io.load_checkpoint(tmp_path / "checkpoint", {"first": sh.nn.Linear(2, 2)}) in (1, 2)


def test_without_mpiexec_mpi_is_not_even_imported():
    code = "import sys, shaped.distributed as d; d.init(); print(d.rank(), d.size(), 'mpi4py' in sys.modules)"
    assert launch(1, "-c", code).stdout == "0 1 False\n"


def test_mpiexec_without_the_extra_is_an_error(monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(ImportError, match="`mpi` extra"):
        sh.distributed.init()


def test_the_fashion_example_on_two_ranks_under_jit(tmp_path, fashion_mnist):
    script = Path(__file__).parents[2] / "examples" / "fashion_cnn.py"
    outputs = ["--checkpoint", tmp_path / "run", "--plot", tmp_path / "loss.png"]
    done = launch(2, script, "--rows", 2000, "--batch-size", 25, "--epochs", 1, *outputs)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("test accuracy") == 1
    assert float(done.stdout.split("test accuracy ")[1].split("%")[0]) > 65
    assert sh.io.load_checkpoint(tmp_path / "run", {}) == 40
