"""A size keeps its value through everyday Python: each line leaves 3 in `x`, and the checker knows it."""

import pytest

from shaped.analysis import Project

HEAD = """\
import ast, copy, dataclasses, enum, functools, itertools, math, operator, re, statistics, tomllib
from typing import NamedTuple
import numpy as np
import shaped as sh
from shaped import nn
@dataclasses.dataclass
class Rec:
    a: int = 3
class Named(NamedTuple):
    a: int
class Kind(enum.Enum):
    A = "a"
    @property
    def size(self): return 3
def three(): return 3
"""
LINES = r"""
x = {"l0": 0, "l1": 3}["l%d" % 1]
x = {"l1": 0, "l01": 3}[f"l{1:02d}"]
x = {"l0": 0, "l1": 3}["l{}".format(1)]
x = {"l0": 0, "l1": 3}["l" + str(1)]
x = int(re.findall(r"\d+", "k3")[0])
x = int(re.split(r"(\d.*)", "k3")[1])
x = len(list(itertools.combinations([1, 2, 3], 2)))
x = len(list(itertools.permutations([1, 2, 3], 1)))
x = len(list(itertools.product([1, 2, 3], repeat=1)))
x = list(itertools.chain.from_iterable([[1], [3]]))[1]
x = list(itertools.zip_longest([1], [2, 3]))[1][1]
x = list(itertools.starmap(operator.add, [(1, 2)]))[0]
x = list(zip(itertools.count(), [5, 6, 7, 8]))[3][0]
x = list(itertools.accumulate([1, 2], initial=0))[2]
x = list(itertools.accumulate([1, 3], operator.mul))[1]
x = next(itertools.cycle([3]))
x = tomllib.loads("a = 3")["a"]
x = ast.literal_eval("[3]")[0]
x = 3 if 2 in {1, 2} else 4
x = 3 if 2 in range(5) else 4
x = max([1, 3], default=0)
x = sorted([3, 1], reverse=True)[0]
x = sorted({"b": 1, "a": 3}.items())[0][1]
l = [1, 3]; del l[0]; x = l[0]
d = {"a": 1, "b": 3}; del d["a"]; x = d["b"]
x = [1, 2, 5, 7].index(7)
x = [1, 1, 1].count(1)
x = list(filter(None, [None, 3]))[0]
x = list(filter(lambda v: v > 2, [1, 3]))[0]
x = next((v for v in [1, 3] if v > 2), None)
x = next(iter({"a": 3}.values()))
x = (4).bit_length()
x = math.comb(3, 1)
x = math.factorial(3) // 2
x = int(math.tau / 2)
x = int(np.ceil(2.5))
x = int(np.floor(3.5))
x = int(np.log2(8))
x = int(np.sqrt(9))
x = int(np.round(3.2))
x = len(np.hstack([np.ones(1), np.ones(2)]))
x = len(np.vstack([np.ones(2)] * 3))
x = np.column_stack([np.ones(2)] * 3).shape[1]
x = len(np.abs(np.ones(3)))
x = len(np.maximum(np.ones(3), 0))
x = len(np.where(np.ones(3) > 0, 1, 0))
x = len((np.ones(3) > 0).astype(np.float32))
x = len(np.meshgrid(np.ones(2), np.ones(3))[0])
x = len(np.ones(3)[:, np.newaxis])
x = len(np.pi * np.ones(3))
x = len(np.ones((3, 2)).dot(np.ones(2)))
x = len(np.ones((1, 3)).squeeze())
x = len(list(np.ones((3, 2))))
x = len(np.random.default_rng(0).permutation(3))
x = len(np.cumsum(np.ones(3)))
x = len(np.swapaxes(np.ones((2, 3)), 0, 1))
x = len(np.outer(np.ones(3), np.ones(2)))
x = operator.itemgetter(1)([1, 3])
x = dataclasses.astuple(Rec())[0]
x = Rec.a
x = Named(3)._asdict()["a"]
x = Named(3)[0]
x = len(Named(3)) + 2
x = Kind("a").size
x = Kind["A"].size
x = getattr(nn, "Linear")(3, 2).in_features
x = type(nn.Linear(1, 1))(3, 2).in_features
x = functools.partial(dict, a=3)()["a"]
x = functools.lru_cache(maxsize=None)(three)()
x = sh.no_grad()(three)()
x = sh.recompute(nn.Linear(2, 3))(sh.ones((2,))).shape[0]
x = sh.ones((3, 2)).to("cpu").shape[0]
x = sh.ones((3, 2))[sh.tensor(1).item()].shape[0] + 1
x = len(np.asarray(sh.ones((3,))))
x = len(sh.tensor(range(3)))
x = len(sh.tensor(list(b"abc")))
x = len("abc".encode())
x = len(sh.tensor([ord(c) for c in "abc"]))
x = [*{"a": 3}.values()][0]
x = copy.copy([3])[0]
x = list(map(int, "3,4".split(",")))[0]
x = nn.Sequential(nn.Linear(3, 2), nn.ReLU())[:1][0].in_features
x = divmod(7, 2)[0]
x = sum([[3], [4]], [])[0]
x = tuple(reversed(range(4)))[0]
x = range(5)[3]
x = len(range(5)[:3])
x = 3 if hasattr(sh.ones((1,)), "shape") else 4
x = 3 if (1, 2) < (1, 3) else 4
x = statistics.median([3])
x = int(float("3"))
x = Rec().__class__().a
x = type(Rec()).__name__ == "Rec" and 3
x = 3 if (2.0).is_integer() else 4
"""


@pytest.mark.parametrize("line", LINES.strip().splitlines())
def test_the_value_is_known(line):
    names = {"__name__": __name__}
    exec(HEAD + line, names)
    report = Project(texts={"a.py": f"{HEAD}{line}\nreveal_type(x)\n"}).check("a.py")
    assert names["x"] == 3
    assert [each.message for each in report.findings] == ['Revealed type is "Literal[3]"']
