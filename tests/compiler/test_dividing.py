"""How a kernel's work is dealt out to threads."""

import itertools

import pytest

from shaped.compiler.cpu.stages import busiest, even_length


def dealt(count, length, threads):
    """The items of the busiest thread, when each run goes to the thread that has the fewest."""
    loads = [0] * threads
    for start in range(0, count, length):
        loads[loads.index(min(loads))] += min(length, count - start)
    return max(loads)


def test_no_thread_gets_more_than_the_estimate():
    for count, length, threads in itertools.product(range(1, 40), range(1, 12), (1, 2, 3, 8)):
        assert dealt(count, length, threads) <= busiest(count, length, threads)


@pytest.mark.parametrize(("count", "runs", "threads"), [(12, 3, 2), (18, 4, 3), (9, 2, 3), (64, 6, 4)])
def test_runs_are_shortened_until_threads_get_equal_shares(count, runs, threads):
    plain, even = -(-count // runs), even_length(count, runs, threads)
    assert dealt(count, even, threads) == -(-count // threads) < dealt(count, plain, threads)


def test_work_for_one_task_stays_whole():
    assert even_length(10, 1, 4) == 10
