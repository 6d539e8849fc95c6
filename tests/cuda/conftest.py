"""These tests run on the GPU if there is one, and otherwise on a stand-in. SHAPED_REQUIRE_GPU=1 forbids that."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from shaped.compiler.cuda import cublas, ptx
from shaped.compiler.cuda.device import device
from shaped.errors import DeviceError


def has_gpu():
    try:
        device.__wrapped__()
    except DeviceError:
        if os.environ.get("SHAPED_REQUIRE_GPU"):
            raise
        return False
    return True


def require_valid(text):
    """NVIDIA's assembler must take the PTX for an H100, with nothing left to link."""
    from cuda.pathfinder import find_nvidia_binary_utility

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.ptx").write_text(text)
        command = [
            find_nvidia_binary_utility("ptxas"),
            "-arch=sm_90",
            "-O0",
            "--warning-as-error",
            "kernels.ptx",
        ]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    assert ".extern" not in text


@pytest.fixture(scope="package", autouse=True)
def standin():
    """The stand-in's runtime; None on a GPU."""
    if has_gpu():
        yield None
        return
    from tests.cuda.standin import blas, library, runtime

    def assemble(source, original=ptx.assemble):
        require_valid(text := original(source))
        runtime.sources[text] = source
        return text

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", library.cupy)
        device()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ptx, "assemble", assemble)
        patch.setattr(cublas, "library", lambda: blas)
        yield runtime
    device.cache_clear()


@pytest.fixture
def events(standin):
    """Counts of launches and transfers, from now on."""
    if standin is None:
        pytest.skip("only the stand-in counts")
    standin.events.clear()
    return standin.events
