"""mypy accepts the examples as they are, and rejects a copy with one size or axis wrong."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))
MISTAKES = [
    ("digits", "images.shape[0], 64", "images.shape[0], 63"),
    ("digits", "Linear(hidden, 10)", "Linear(hidden, 9)"),
    ("digits", "step(batch, answers)", "step(answers, batch)"),
    ("digits", "step(batch, answers)", "step(batch[:, 1:], answers)"),
    ("fashion_cnn", "64 * 7 * 7", "64 * 8 * 8"),
    ("fashion_cnn", "Conv2d(32, 64", "Conv2d(16, 64"),
    ("fashion_cnn", "standardized[:, None]", "standardized[None]"),
    ("char_gpt", "mixed.transpose(1, 2)", "mixed"),
    ("char_gpt", "Linear(4 * width, width)", "Linear(2 * width, width)"),
    ("char_gpt", "Embedding(CONTEXT, width)", "Embedding(CONTEXT, heads)"),
    ("char_gpt", "Linear(width, vocabulary)", "Linear(width, width)"),
    ("gpt2_generate", "mixed.transpose(0, 1)", "mixed"),
    ("gpt2_generate", "positions[None, :, None]", "positions[None, None, :]"),
    ("gpt2_generate", "Embedding(50257, 768)", "Embedding(50256, 768)"),
    ("smollm", "(batch, time, 9, 64)", "(batch, time, 8, 64)"),
    ("smollm", "Linear(1536, 576", "Linear(1536, 512"),
    ("whisper_transcribe", "3, stride=2", "3, stride=1"),
    ("resnet_classify", "wider, 1, stride=2", "wider, 1, stride=1"),
    ("resnet_classify", "Halving(128), Block(256)", "Halving(128), Block(128)"),
    ("sentence_embeddings", "present[:, None, None, :]", "present[:, None, :]"),
    ("sentence_embeddings", ".sum(axis=1)", ".sum(axis=0)"),
]


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mistakes")
    for number, (name, right, wrong) in enumerate(MISTAKES):
        source = (ROOT / "examples" / f"{name}.py").read_text(encoding="utf-8")
        assert source.count(right) == 1, right
        (folder / f"mistake_{number}.py").write_text(source.replace(right, wrong), encoding="utf-8")
    # The hub's client names these in annotations that the examples do not use, and they take most of a minute to read.
    unread = "[mypy-torch.*,transformers.*,jax.*,pandas.*,scipy.*,IPython.*]\nfollow_imports = skip\n"
    config = tmp_path_factory.mktemp("config") / "mypy.ini"
    config.write_text((ROOT / "mypy.ini").read_text().replace("$MYPY_CONFIG_FILE_DIR", str(ROOT)) + unread)
    command = [sys.executable, "-m", "shaped", "check", "--config-file", config, *EXAMPLES, *folder.iterdir()]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    return [line for line in done.stdout.splitlines() if ": error: " in line]


def test_the_examples_pass_strictly(errors):
    assert [line for line in errors if "mistake_" not in line] == []


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_no_example_escapes_the_checker(path):
    assert not re.search(r"\bAny\b|\bcast\(|type: *ignore", path.read_text(encoding="utf-8"))


@pytest.mark.parametrize("number", range(len(MISTAKES)), ids=[wrong for *_, wrong in MISTAKES])
def test_a_mistake_is_caught(number, errors):
    assert any(
        f"mistake_{number}.py" in line and re.search(r"\[(shape|dtype|reshape-order)\]", line)
        for line in errors
    )
