"""Random subscripts against NumPy."""

from random import Random

import numpy as np
import pytest

import shaped as sh


def random_key(random, shape):
    """NumPy counts an int beside an index array as one more array, so ints and arrays are not mixed."""
    arrays, count = random.random() < 0.6, random.randint(0, 3)
    key, axis = [], 0
    while axis < len(shape) and random.random() < 0.85:
        size, choice = shape[axis], random.random()
        if choice < 0.1:
            key.append(None)
            continue
        if choice < 0.5:
            bounds = [random.choice([None, *range(-6, 6)]) for _ in "ab"]
            key.append(slice(*bounds, random.choice([None, 1, 2, -1, -3])))
        elif not arrays:
            key.append(random.randrange(-size, size))
        elif choice < 0.6:
            key.append(np.array([random.randrange(size) for _ in "ab"]).reshape(2, 1))
        elif choice < 0.85 or size < count:
            key.append(np.array([random.randrange(-size, size) for _ in range(count)], np.int32))
        else:
            mask = np.zeros(shape[axis : axis + random.randint(1, 2)], bool)
            mask.flat[random.sample(range(mask.size), count)] = True
            key.append(mask)
            axis += mask.ndim - 1
        axis += 1
    return (*key, ...) if random.random() < 0.2 else tuple(key)


@pytest.mark.parametrize("seed", range(8))
def test_reads_writes_and_gradients(seed):
    random = Random(seed)
    for _ in range(100):
        shape = tuple(random.randint(1, 4) for _ in range(random.randint(0, 4)))
        array = np.arange(float(np.prod(shape))).reshape(shape)
        key = random_key(random, shape)
        ours = tuple(sh.tensor(each) if isinstance(each, np.ndarray) else each for each in key)
        x = sh.tensor(array, requires_grad=True)
        np.testing.assert_array_equal(x[ours].numpy(), array[key], strict=True, err_msg=str(key))

        values = np.array(array[key] + 100)
        written, added = array.copy(), np.zeros(shape)
        written[key] = values
        np.add.at(added, key, values)
        assert x.index_put(ours, sh.tensor(values)).tolist() == written.tolist(), key
        assert x.index_put(key, sh.tensor(values), accumulate=True).tolist() == (array + added).tolist(), key
        assert (x[key] * sh.tensor(values)).sum().backward()[x].tolist() == added.tolist(), key


def test_an_int_beside_an_index_tensor_just_removes_its_axis():
    assert sh.zeros((2, 3, 4))[0, :, [1, 2]].shape == (3, 2)


def test_a_mask_update_compiles(run):
    assert run(lambda x: x.index_put(x < 0, 9), sh.tensor([-1, 2])).tolist() == [9, 2]


def test_selecting_by_a_mask_cannot_be_compiled():
    with pytest.raises(sh.TraceError, match="index with a mask"):
        sh.jit(lambda x: x[x > 0])(sh.ones((2,)))


def test_iteration_walks_the_first_axis():
    assert [row.tolist() for row in sh.eye(2)] == [[1, 0], [0, 1]]
