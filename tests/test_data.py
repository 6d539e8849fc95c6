from itertools import islice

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


def twenty(shuffle=True, size=2):
    sh.seed(0)
    return batches(sh.arange(20), batch_size=size, shuffle=shuffle)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("size", [2, 20])
@pytest.mark.parametrize("is_kept", [False, True])
def test_a_look_at_one_batch_uses_nothing_up(shuffle, size, is_kept):
    looked, plain, kept = twenty(shuffle, size), twenty(shuffle, size), []
    for epoch in range(2):
        kept.append(iter(looked))
        next(kept[-1] if is_kept else kept.pop())
        assert looked.epoch == epoch
        assert rows(looked) == rows(plain)


def test_repeated_looks_sample_and_leave_a_whole_epoch():
    each = twenty()
    assert len({tuple(next(iter(each)).tolist()) for _ in range(10)}) > 5
    assert (len(rows(each)), each.epoch) == (10, 1)


def test_after_an_early_exit_shuffled_batches_go_on_and_others_start_again():
    shuffled, ordered = twenty(), twenty(shuffle=False)
    assert rows(islice(shuffled, 3)) + rows(shuffled) == rows(twenty())
    assert rows(islice(ordered, 3)) == rows(ordered)[:3]
    rows(islice(shuffled, 10))
    assert (shuffled.epoch, len(rows(islice(shuffled, 2)))) == (2, 2)
    shuffled.end_epoch()
    assert (shuffled.epoch, len(rows(shuffled))) == (3, 10)


def test_a_loop_within_a_loop_sees_every_row():
    each = twenty()
    assert [len(rows(each)) for _ in each] == [10] * 10
    assert each.epoch == 1


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("taken", [1, 3, 10])
@pytest.mark.parametrize("is_saved_inside", [False, True])
def test_a_loop_that_was_left_early_resumes_as_it_goes_on(shuffle, taken, is_saved_inside):
    first, second = twenty(shuffle), twenty(shuffle)
    for _ in islice(first, taken):
        state = first.state_dict() if is_saved_inside else None
    second.load_state_dict(state or first.state_dict())
    if taken < 10:
        next(iter(second))
    assert [rows(first), rows(first), first.epoch] == [rows(second), rows(second), second.epoch]


def test_progress_goes_to_stderr(capsys):
    list(batches(sh.arange(5), batch_size=2, progress=True))
    out, err = capsys.readouterr()
    assert not out and "epoch 1" in err and "3/3" in err


@pytest.mark.parametrize(
    ("tensors", "size", "error", "message"),
    [
        ([sh.ones((3, 2)), sh.ones((4,))], 2, sh.ShapeError, r"\(3, 2\) and \(4,\).*same number of rows"),
        ([sh.ones(())], 2, sh.ShapeError, "rank 1 or more"),
        ([iter([1, 2])], 2, TypeError, "a data set with a length"),
        ([sh.ones((3,))], 0, sh.ShapeError, "batch_size must be at least 1"),
        ([], 1, TypeError, "without a tensor"),
    ],
)
def test_bad_input(tensors, size, error, message):
    with pytest.raises(error, match=message):
        batches(*tensors, batch_size=size)
