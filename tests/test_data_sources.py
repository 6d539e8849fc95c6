"""Batches of arrays, memory maps and data sets."""

import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest

import shaped as sh
from shaped.data import batches

ROWS = np.arange(30, dtype=np.float32).reshape(10, 3)


class Rows:
    def __init__(self, read=ROWS.__getitem__):
        self.read = read

    def __len__(self):
        return len(ROWS)

    def __getitem__(self, row):
        return self.read(row)


def epoch(source):
    sh.seed(0)
    return [(x.dtype, x.tolist()) for x in batches(source, batch_size=4)]


def test_every_source_gives_the_batches_of_a_tensor(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    mapped = np.load(tmp_path / "rows.npy", "r")
    for source in (ROWS, mapped, Rows(), ROWS.tolist(), list(sh.tensor(ROWS)), pd.DataFrame(ROWS)):
        assert epoch(source) == epoch(sh.tensor(ROWS))


def test_a_copy_on_write_map_keeps_its_changes(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    mapped = np.load(tmp_path / "rows.npy", "c")
    mapped += 1
    assert epoch(mapped) == epoch(ROWS + 1)


def test_items_keep_their_structure_and_sequences_are_padded():
    items = [({"ids": ids, "text": str(ids)}, len(ids)) for ids in ([5, 6], [], [7])]
    [(fields, lengths)] = batches(items, batch_size=3, shuffle=False, pad=-1)
    assert (fields["ids"].values.dtype, fields["ids"].values.tolist()) == (
        sh.i64,
        [[5, 6], [-1, -1], [7, -1]],
    )
    assert fields["ids"].mask.tolist() == [[True, True], [False, False], [True, False]]
    assert (fields["text"], lengths.tolist()) == (["[5, 6]", "[]", "[7]"], [2, 0, 1])
    [(frames, mask)] = batches([ROWS[:1], ROWS[:2]], batch_size=2, shuffle=False, pad=0)
    assert (frames.dtype, frames.tolist()[0], mask.shape) == (sh.f32, [[0, 1, 2], [0, 0, 0]], (2, 2))


@pytest.mark.parametrize(
    ("items", "pad", "error", "message"),
    [
        ([[1], [1, 2]], None, sh.ShapeError, r"\(1,\) and \(2,\); pass pad=0"),
        ([ROWS, ROWS.T], 0, sh.ShapeError, "only their first axis"),
        ([[1], [1, 2]], 0.5, sh.DTypeError, "does not fit"),
        ([{"a": 1}, {"b": 1}], None, TypeError, "differ in their keys"),
    ],
)
def test_items_that_do_not_fit(items, pad, error, message):
    with pytest.raises(error, match=message):
        list(batches(items, batch_size=2, shuffle=False, pad=pad))


def test_a_thread_reads_ahead_and_ends_with_the_loop():
    reached = threading.Event()
    for _ in batches(Rows(lambda row: row == 2 and bool(reached.set())), batch_size=1, shuffle=False):
        assert reached.wait(10)
        break
    assert not [each for each in threading.enumerate() if each.name.startswith("shaped-batches")]


def test_a_failed_read_is_raised_at_its_own_batch():
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen += (x.item() for x in batches(Rows(lambda row: 6 // (3 - row)), batch_size=1, shuffle=False))
    assert seen == [2, 3, 6]


@pytest.mark.parametrize(
    "read", [ROWS.__getitem__, lambda row: sh.uniform((2,)) + row], ids=["plain", "random"]
)
def test_resuming_is_exact(read):
    sh.seed(0)
    first, seen = batches(Rows(read), batch_size=2), []
    for x in first:
        seen.append(x.tolist())
        if len(seen) == 2:
            place, random = first.state_dict(), sh.default_generator.get_state()
    second = batches(Rows(read), batch_size=2)
    second.load_state_dict(place)
    sh.default_generator.set_state(random)
    assert [x.tolist() for x in second] == seen[2:]


READ_A_FILE = """
import sys, numpy as np
from shaped.data import batches
def peak():
    return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) * 1024
rows = np.memmap(sys.argv[1], np.uint8, "r").reshape(-1, 1 << 16)
next(iter(batches(rows, batch_size=4)))
before = peak()
print(sum(x.size for x in batches(rows, batch_size=4)), peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
def test_memory_is_flat_on_a_file_ten_times_the_cap(tmp_path):
    cap, path = 24 << 20, tmp_path / "rows"
    with path.open("wb") as file:
        file.truncate(10 * cap)
    done = subprocess.run(
        [sys.executable, "-c", READ_A_FILE, path], capture_output=True, text=True, check=True
    )
    read, grown = map(int, done.stdout.split())
    assert read == 10 * cap and grown < cap
