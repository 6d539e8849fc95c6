"""The training examples, run as a user runs them, on small amounts of data."""

import gzip
import math
import re
import struct
import sys

import char_gpt
import digits
import fashion_cnn
import pytest

import shaped as sh

TEXT = "the quick brown fox\njumps över the lazy dog\n" * 8


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run(example, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [example.__name__, *map(str, arguments)])
        example.main()
        return capsys.readouterr().out

    return run


def test_digits():
    assert digits.train() >= 0.96


def test_fashion_learns_plots_and_resumes(run, tmp_path, fashion_mnist):
    options = ["--rows", 1500, "--batch-size", 50]
    run(fashion_cnn, *options, "--epochs", 1)
    output = run(fashion_cnn, *options, "--epochs", 2, "--resume")
    ((epoch, accuracy),) = re.findall(r"epoch (\d): test accuracy (.*)%", output)
    assert (epoch, sh.io.load_checkpoint("fashion_cnn.safetensors", {})) == ("2", 60)
    assert float(accuracy) > 65
    assert (tmp_path / "fashion_cnn_loss.png").read_bytes().startswith(b"\x89PNG")


def idx(*shape):
    return struct.pack(f">4B{len(shape)}I", 0, 0, 8, len(shape), *shape) + bytes(math.prod(shape))


def test_fashion_reads_unpacked_files(tmp_path):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(idx(2, 28, 28))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(2)))
    assert [each.shape for each in fashion_cnn.load(tmp_path, "train")] == [(2, 28, 28), (2,)]


@pytest.mark.parametrize(
    ("suffix", "content", "message"),
    [
        (".gz", gzip.compress(idx(2, 28, 28))[:-9], "ended before"),
        (".gz", b"<html>", "Not a gzipped file"),
        ("", idx(2, 28, 28)[:-784], "not an IDX file"),
        ("", idx(1, 56, 14), "not an IDX file"),
        (".zip", b"", "No such file"),
    ],
    ids=["cut archive", "web page", "cut file", "other size", "missing"],
)
def test_fashion_says_what_is_wrong_with_a_file(suffix, content, message, run, tmp_path, capsys):
    (tmp_path / f"train-images-idx3-ubyte{suffix}").write_bytes(content)
    with pytest.raises(SystemExit):
        run(fashion_cnn, "--data", tmp_path)
    assert re.search(f"train-images.*{message}", capsys.readouterr().err)


def test_char_gpt_learns_a_text_by_heart(run, tmp_path):
    (tmp_path / "text").write_text(TEXT, encoding="utf-8")
    output = run(char_gpt, "text", "--depth", 1, "--steps", 80, "--sample", 60, "--temperature", 0.1)
    assert TEXT[: char_gpt.CONTEXT + 60] in output
    assert (tmp_path / "char_gpt_loss.png").read_bytes().startswith(b"\x89PNG")


def test_char_gpt_reads_a_short_text_from_windows_alike(run, tmp_path):
    (tmp_path / "plain").write_bytes("é\nb\n".encode())
    (tmp_path / "windows").write_bytes("e\u0301\r\nb\r\n".encode("utf-8-sig"))
    plain, windows = (
        run(char_gpt, name, "--depth", 0, "--steps", 2, "--sample", 9) for name in ("plain", "windows")
    )
    assert plain == windows
    assert plain.startswith("4 characters, 3 distinct")


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "at least two"), (TEXT.encode("utf-16"), "--encoding"), ("abc".encode("utf-16-le"), "--encoding")],
)
def test_char_gpt_says_what_is_wrong_with_a_file(content, message, run, tmp_path, capsys):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(SystemExit):
        run(char_gpt, "text")
    assert message in capsys.readouterr().err.splitlines()[-1]
