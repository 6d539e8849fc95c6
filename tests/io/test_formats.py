"""Files written by us and by the formats' own libraries, whole and damaged."""

import io
import json
import os
import pickle
import random
import re
import signal
import subprocess
import sys
import tracemalloc
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import shaped as sh
from shaped.dtypes import ALL

FORMATS = ["safetensors", "npz", "npy"]
every_format = pytest.mark.parametrize("kind", FORMATS)
GRID = np.arange(6, dtype=np.float32).reshape(2, 3)


def save(kind, path, tensor):
    getattr(sh.io, f"save_{kind}")(path, tensor if kind == "npy" else {"x": tensor})


def load(kind, path, **options):
    loaded = getattr(sh.io, f"load_{kind}")(path, **options)
    return loaded if kind == "npy" else loaded["x"]


def written(writer, *args, **kwargs):
    file = io.BytesIO()
    writer(file, *args, **kwargs)
    return file.getvalue()


def good(kind):
    if kind == "safetensors":
        return safetensors.numpy.save({"x": GRID})
    return written(np.save, GRID) if kind == "npy" else written(np.savez_compressed, x=GRID)


@every_format
@pytest.mark.parametrize("dtype", ALL)
def test_every_dtype_and_layout_comes_back(kind, dtype, tmp_path):
    grid = sh.tensor(GRID).to_dtype(dtype)
    for tensor in (
        grid,
        grid.transpose(),
        grid[:, ::-2],
        grid[0].broadcast_like((2, 3)),
        grid[1, 1],
        grid[:0],
    ):
        save(kind, tmp_path / "file", tensor)
        loaded = load(kind, tmp_path / "file")
        assert (loaded.dtype, loaded.shape, loaded.tolist()) == (dtype, tensor.shape, tensor.tolist())
    assert os.listdir(tmp_path) == ["file"]


@pytest.mark.parametrize(
    "array",
    [
        np.asfortranarray(GRID),
        GRID.astype(">f8"),
        np.asfortranarray(GRID.astype(">i2")),
        GRID.astype(ml_dtypes.bfloat16),
    ],
)
@pytest.mark.parametrize("writer", [np.save, np.savez, np.savez_compressed])
def test_reads_what_numpy_writes(writer, array, tmp_path):
    kind = "npy" if writer is np.save else "npz"
    (tmp_path / "file").write_bytes(written(writer, array) if kind == "npy" else written(writer, x=array))
    loaded = load(kind, tmp_path / "file")
    assert (loaded.dtype.numpy_name, (loaded * 1).tolist()) == (array.dtype.name, GRID.tolist())


@pytest.mark.parametrize("compress", [False, True])
def test_numpy_reads_any_name_that_we_write(compress, tmp_path):
    names = ["file", "allow_pickle", "a/b.c", "größe", "x.npy", ""]
    sh.io.save_npz(
        tmp_path / "file", {name: sh.tensor(GRID).transpose() for name in names}, compress=compress
    )
    with np.load(tmp_path / "file") as archive:
        assert {name: archive[name].tolist() for name in archive} == dict.fromkeys(names, GRID.T.tolist())
    assert list(sh.io.load_npz(tmp_path / "file")) == names


def test_exchanges_half_precision_with_pytorch(tmp_path):
    sh.io.save_safetensors(tmp_path / "ours", {"x": sh.tensor(GRID, sh.bf16).transpose()}, {"format": "pt"})
    theirs = safetensors.torch.load_file(tmp_path / "ours")["x"]
    assert (theirs.dtype, theirs.tolist()) == (torch.bfloat16, GRID.T.tolist())
    assert sh.io.load_metadata(tmp_path / "ours") == {"format": "pt"}
    # In a process of its own, where nothing has taught NumPy about bf16 yet.
    code = f"import shaped; print(shaped.io.load_safetensors({str(tmp_path / 'ours')!r})['x'].tolist())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == str(GRID.T.tolist())


@every_format
@pytest.mark.parametrize("spelling", ["a b é.data", "~/file", "./x/../file", b"caf\xe9", "n" * 255, "link"])
def test_any_spelling_of_a_path(kind, spelling, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    os.mkdir("x")
    os.symlink("x/target", "link")
    save(kind, spelling, sh.tensor(GRID))
    assert load(kind, spelling).tolist() == GRID.tolist()
    assert os.path.islink("link")


@every_format
def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode(kind, tmp_path):
    path = tmp_path / "file"
    (tmp_path / "plain").touch()
    save(kind, path, sh.ones(()))
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(0o640)
    save(kind, path, sh.ones(()))
    assert path.stat().st_mode & 0o777 == 0o640


@every_format
def test_a_loaded_tensor_outlives_its_file(kind, tmp_path):
    (tmp_path / "file").write_bytes(good(kind))
    loaded = load(kind, tmp_path / "file")
    (tmp_path / "file").write_bytes(b"")
    assert loaded.tolist() == GRID.tolist()


@every_format
@pytest.mark.parametrize("handler", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "killed"])
def test_a_save_that_stops_halfway_leaves_the_old_file(kind, handler, tmp_path):
    path = tmp_path / "file"
    path.write_bytes(good(kind))
    code = f"""
import resource, signal, shaped as sh, safetensors.numpy, zipfile
x = sh.ones((100_000,))
signal.signal(signal.SIGXFSZ, signal.{handler})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
sh.io.save_{kind}({str(path)!r}, {"x" if kind == "npy" else "{'x': x}"})
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert path.read_bytes() == good(kind)
    if handler == "SIG_DFL":
        assert done.returncode == -signal.SIGXFSZ
    else:
        assert re.search(f"OSError: .*cannot save.*File too large.*{path}", done.stderr)
        assert os.listdir(tmp_path) == ["file"]


@every_format
def test_places_that_cannot_hold_a_file(kind, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "missing" / "file", tmp_path, f"{tmp_path}/new/", tmp_path / "pipe"):
        with pytest.raises(OSError, match=f"cannot save.*{path}"):
            save(kind, path, sh.ones(()))
        with pytest.raises((FileNotFoundError, sh.FileFormatError), match=str(path)):
            load(kind, path)
    assert os.listdir(tmp_path) == ["pipe"]


@every_format
def test_every_truncation_is_refused(kind, tmp_path):
    for length in range(len(good(kind))):
        (tmp_path / "file").write_bytes(good(kind)[:length])
        with pytest.raises(sh.FileFormatError, match=f"cannot load '{tmp_path}/file' as {kind}: ."):
            load(kind, tmp_path / "file")


@every_format
@pytest.mark.filterwarnings("ignore")
def test_changed_bytes_never_raise_anything_else(kind, tmp_path):
    chance, refused = random.Random(0), 0
    for _ in range(1500):
        content = bytearray(good(kind))
        for _ in range(chance.randint(1, 3)):
            content[chance.randrange(len(content))] = chance.choice([*b"\0\xff9(,'{-", chance.randrange(256)])
        (tmp_path / "file").write_bytes(content)
        try:
            getattr(sh.io, f"load_{kind}")(tmp_path / "file")
        except sh.FileFormatError:
            refused += 1
    assert refused > 500


class Loud:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


def with_header(entry, content=b""):
    header = json.dumps({"x": entry}).encode()
    return len(header).to_bytes(8, "little") + header + content


def zipped(content, name="x.npy", method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr(name, content)
    return file.getvalue()


VAST_NPY = written(
    np.lib.format.write_array_header_1_0, {"descr": "<f4", "fortran_order": False, "shape": (2**33,)}
)
WRONG = [
    ("npy", good("npz"), "use load_npz"),
    ("npz", good("safetensors"), "use load_safetensors"),
    ("safetensors", good("npy"), "use load_npy"),
    ("safetensors", pickle.dumps(Loud()), "a pickle"),
    ("safetensors", written(lambda file: torch.save({"x": Loud()}, file)), "a PyTorch pickle"),
    ("npz", written(lambda file: torch.save({"x": Loud()}, file)), "a PyTorch pickle"),
    ("npy", written(np.save, np.array([Loud()])), "pickled Python objects"),
    ("npz", written(np.savez, x=np.array([Loud()])), "in 'x', it holds pickled"),
    ("safetensors", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ("safetensors", b"<!DOCTYPE html>", "web page"),
    ("npy", b"1,2,3\n", "unknown format"),
    ("npy", b"", "empty"),
    ("npy", written(np.save, np.array(["a"])), "strings"),
    ("npy", written(np.save, np.array([1j])), "complex"),
    ("npy", good("npy") * 2, "too long"),
    ("npz", zipped(b"", "notes.txt"), "not an npy file"),
    ("npz", zipped(good("npy"), method=zipfile.ZIP_BZIP2), "compressed in a way"),
    ("npy", VAST_NPY, "cut short.*34,359,738,368 bytes"),
    ("npz", zipped(VAST_NPY), "cut short.*34,359,738,368 bytes"),
    ("npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "header claims"),
    ("safetensors", b"\xff\xff\xff\xff\0\0\0\0{", "cut short"),
    ("safetensors", good("safetensors")[:-1], "cut short"),
    ("safetensors", with_header({"dtype": "F32", "shape": [2**33], "data_offsets": [0, 2**35]}), "cut short"),
    (
        "safetensors",
        with_header({"dtype": "F8_E4M3", "shape": [1], "data_offsets": [0, 1]}, b"\0"),
        "F8_E4M3",
    ),
]


@pytest.mark.parametrize(
    ("kind", "content", "cause"), WRONG, ids=[f"{kind}: {cause}" for kind, _, cause in WRONG]
)
def test_a_wrong_file_is_named_with_its_cause_in_little_memory(kind, content, cause, tmp_path):
    (tmp_path / "file").write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(sh.FileFormatError, match=f"{tmp_path}/file.*{cause}"):
            load(kind, tmp_path / "file")
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


@every_format
def test_max_bytes(kind, tmp_path):
    zeros = np.zeros(100_000, np.float32)
    if kind == "npz":
        (tmp_path / "file").write_bytes(written(np.savez_compressed, x=zeros))
    else:
        save(kind, tmp_path / "file", sh.tensor(zeros))
    assert load(kind, tmp_path / "file", max_bytes=401_000).shape == (100_000,)
    with pytest.raises(sh.FileFormatError, match=r"take 400,\d+ bytes.*limit.*399,999"):
        load(kind, tmp_path / "file", max_bytes=399_999)


def test_any_byte_but_zero_is_true(tmp_path):
    (tmp_path / "file").write_bytes(
        with_header({"dtype": "BOOL", "shape": [2], "data_offsets": [0, 2]}, b"\0\7")
    )
    assert load("safetensors", tmp_path / "file").numpy().tobytes() == b"\0\1"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((sh.nn.Linear(2, 2),), r"model.state_dict\(\)"),
        (({"x": GRID},), "'x': it is ndarray"),
        (({1: sh.ones(())},), "must be a string"),
        (({"__metadata__": sh.ones(())},), "reserves"),
        (({}, {"epoch": 3}), "only strings"),
    ],
)
def test_what_cannot_be_saved(arguments, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        sh.io.save_safetensors(tmp_path / "file", *arguments)
    assert not os.listdir(tmp_path)
