import numpy as np
import pytest

import shaped as sh
from shaped.data import batches


def rows(each):
    return [batch.tolist() for batch in each]


def test_each_epoch_has_every_row_once_in_a_new_order_and_keeps_rows_together():
    sh.seed(0)
    ids = sh.arange(10)
    each = batches(ids, (ids[:, None] * sh.tensor([[1, 2]])).to_dtype(sh.f16), batch_size=4)
    orders = []
    for epoch in range(2):
        assert (each.epoch, len(each)) == (epoch, 3)
        pairs = list(each)
        assert [x.shape for _, x in pairs] == [(4, 2), (4, 2), (2, 2)]
        assert all(x[:, 1].tolist() == (i * 2).tolist() for i, x in pairs)
        orders.append([row for i, _ in pairs for row in i.tolist()])
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(10))
    assert orders[0] != orders[1]


def test_the_seed_decides_the_order():
    def order(seed):
        sh.seed(seed)
        return rows(batches(sh.arange(20), batch_size=20))

    assert order(1) == order(1) != order(2)


@pytest.mark.parametrize(
    ("count", "drop_last", "wanted"),
    [(3, False, [[0, 1], [2]]), (3, True, [[0, 1]]), (2, True, [[0, 1]]), (1, True, []), (0, False, [])],
)
def test_the_last_batch(count, drop_last, wanted):
    each = batches(sh.arange(count), batch_size=2, shuffle=False, drop_last=drop_last)
    assert (rows(each), len(each)) == (wanted, len(wanted))


def test_a_loop_that_is_left_early_starts_afresh():
    each = batches(sh.arange(4), batch_size=2, shuffle=False)
    next(iter(each))
    assert rows(each) == [[0, 1], [2, 3]]


def test_progress_goes_to_stderr(capsys):
    list(batches(sh.arange(5), batch_size=2, progress=True))
    out, err = capsys.readouterr()
    assert not out and "epoch 1" in err and "3/3" in err


@pytest.mark.parametrize(
    ("tensors", "size", "error", "message"),
    [
        ([sh.ones((3, 2)), sh.ones((4,))], 2, sh.ShapeError, r"\(3, 2\) and \(4,\).*same number of rows"),
        ([sh.ones(())], 2, sh.ShapeError, "rank 1 or more"),
        ([np.ones(3)], 2, TypeError, "shaped.tensor"),
        ([sh.ones((3,))], 0, sh.ShapeError, "batch_size must be at least 1"),
        ([], 1, TypeError, "without a tensor"),
    ],
)
def test_bad_input(tensors, size, error, message):
    with pytest.raises(error, match=message):
        batches(*tensors, batch_size=size)
