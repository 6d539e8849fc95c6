"""What the server keeps from one edit to the next."""

import gc
from collections import Counter
from pathlib import Path

import pytest

from shaped.editor.workspace import Progress, Workspace

MODEL = Path(__file__).parents[2] / "examples" / "models" / "lenet.py"


@pytest.mark.asyncio
async def test_edits_leave_nothing_behind():
    faults, counts, text = [], [], MODEL.read_text(encoding="utf-8")
    workspace = Workspace(lambda document: None, faults.append)
    for turn in range(2):
        for edit in range(10):
            workspace.write(str(MODEL), f"{text}# {turn} {edit}\n")
            document = await workspace.reached(str(MODEL), Progress.SETTLED)
        gc.collect()
        counts.append(Counter(type(each).__name__ for each in gc.get_objects()))
    assert (bool(document.hints), faults) == (True, [])
    # The algebra of dims has caches of a fixed size, which hold tuples and symbols.
    grown = {kind: (counts[1] - counts[0])[kind] for kind in ("function", "Machine", "Module", "Source")}
    assert not any(grown.values()), grown
