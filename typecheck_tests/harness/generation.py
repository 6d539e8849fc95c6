"""Random programs of ops, which run as they are written. Many of their statements are wrong."""

import random
import re
from typing import NamedTuple

import shaped as sh
from shaped import nn

SIZES = {"A": 4, "B": 6, "C": 12}

# In a template, x, y and z are tensors, and the other fields are drawn from `_fields`.
# A layer takes x32, since its own dtype is not part of its type.
TEMPLATES = """
{x} + {y}; {x} - {y}; {x} * {y}; {x} / {y}; {x} // {y}; {x} % {y}; {x} & {y}; {x} ** {scalar}; {scalar} - {x}
{x} > {y}; {x} == {y}; {x} <= {scalar}; sh.maximum({x}, {y}); {x} * {scalar}; -{x}; ~{x}; {x}.exp(); {x}.isnan()
{x} @ {y}; {x} @ {x}.transpose(); {x}.linear({y}); sh.where({x} > 0, {y}, {z}); {x}.masked_fill({y} > 0, {scalar})
{x}.to_dtype({dtype}); {x}.softmax({axis}); {x}.cumsum({axis}); {x}.clamp({scalar}, {scalar}); {x}.tril({axis})
{x}.sum({axes}, {flag}); {x}.mean(axis={axes}, keepdims={flag}); {x}.max({axes}); {x}.any({axes}, {flag})
{x}.argmax({axis}, {flag}); {x}.var({axes}); {x}.logsumexp({axes}); {x}.topk({n}, {axis})[1]; {x}.argsort({axis})
{x}.permute({order}); {x}.transpose({axis}, {axis}); {x}.flip({axes}); {x}.roll({n}, {axis}); {x}.repeat({counts})
{x}.flatten({axis}, {axis}); {x}.unflatten({axis}, ({n}, -1)); {x}.squeeze({axis}); {x}.unsqueeze({axis})
{x}.reshape_like(({size}, -1)); {x}.reshape_like(({size}, {size}, -1)); {x}.reshape_like({y}.shape)
{x}.reshape[{n}, -1](); {x}.broadcast_like({y}.shape); {x}.repeat_interleave({n}, {axis}); {x}.dynamic({axes})
{x}[{entry}]; {x}[{entry}, {entry}]; {x}[{entry}, {entry}, {entry}]; {x}[{y} > 0]; {x}[:, {y}.argsort(0) * 0]
{x}.gather({axis}, {y}.argsort(0) * 0); {x}.pad(({axis}, {n})); {x}.argsort(0).one_hot(99); {x}.nonzero()
sh.concat([{x}, {y}], {axis}); sh.concat(({x}, {x}, {x}), {axis}); sh.stack([{x}, {y}], {axis})
sh.stack([{x} for _ in range({size})], {axis}); {x}.chunk({n}, {axis})[-1]; {x}.split({n}, {axis})[-1]
sh.einsum('...i,...j->...ij', {x}, {y}); sh.einsum('ij,kj->ki', {x}, {y}); sh.einsum('ii->i', {x})
{x}.rearrange('a (b c) ... -> c ... (a b)', b={n}); {x}.rearrange('... a b -> b 1 ... a')
sh.zeros(({size}, {size}), dtype={dtype}); sh.arange({n}, {size} + 3, {n}); sh.eye({size})
sh.full_like({x}, {scalar}); {x}.max_pool2d({n}, {n}, {pad}, ceil_mode={flag}); {x}.avg_pool1d({n}, {n}, {pad})
{x}.adaptive_avg_pool2d({n}); {x}.interpolate(scale_factor={n}); {x}.conv1d({y}, None, {n}, {pad})
{x}.layer_norm({size}); sh.mse_loss({x}, {y}, reduction='none')
sh.cross_entropy({x}, {x}.argmax({axis}), reduction='none'); sh.scaled_dot_product_attention({x}, {y}, {y})
nn.Linear({size}, {size})({x32}); nn.Flatten()({x32}); nn.Conv2d({x}.shape[1], {n}, {n}, {n}, {pad}, {n})({x32})
nn.ConvTranspose1d({x}.shape[1], {n}, {n}, {n}, {pad})({x32})
nn.Sequential(nn.Linear({x}.shape[-1], {n}), nn.ReLU(), nn.Linear({n}, {size}))({x32})
nn.GRU({size}, {n})({x32})[1]
"""


class Statement(NamedTuple):
    """`name = expression`, and its tensor or its error."""

    name: str
    expression: str
    outcome: object


class Program(NamedTuple):
    parameters: str
    statements: list[Statement]


def generate(seed, *, constant, length=12):
    """Unless it is `constant`, some of the program's dims are variables or `int`."""
    rng = random.Random(seed)
    tensors, parameters = {}, []
    for name in ("p", "q", "r"):
        dims = rng.choices([*SIZES, 1, 2, 3], k=rng.choice([1, 2, 2, 3, 3, 4]))
        dtype = rng.choice([sh.f32] * 6 + [sh.f64, sh.i64])
        tensors[name] = sh.ones(tuple(SIZES.get(dim, dim) for dim in dims), dtype=dtype)
        spelled = [f"L[{SIZES.get(dim, dim)}]" if constant or dim not in SIZES else dim for dim in dims]
        spelled = [dim if constant or rng.random() < 0.9 else "int" for dim in spelled]
        parameters.append(f"{name}: Tensor[{dtype!r}, {', '.join(spelled)}]")
    templates = [each for each in re.split(r"; |\n", TEMPLATES) if each]
    if constant:
        templates = [each for each in templates if not re.search(r"dynamic|nonzero|\[\{y\} > 0\]", each)]
    else:
        # The checker takes a symbolic division to be exact, so these are.
        exact = ".repeat_interleave(6, 0).chunk({n})"
        templates = [each.replace(".chunk({n}, {axis})", exact) for each in templates]
    statements = []
    while len(statements) < length:
        expression = _fill(rng.choice(templates), rng, tensors)
        try:
            with sh.no_grad():
                outcome = eval(expression, {"sh": sh, "nn": nn, "f32": sh.f32, **tensors})
        except (sh.ShapeError, sh.DTypeError) as error:
            outcome = error
        except (IndexError, ZeroDivisionError):
            continue  # `x.shape[1]` of a vector, or a fault of the elements.
        name = f"v{len(statements)}"
        statements.append(Statement(name, expression, outcome))
        if isinstance(outcome, sh.Tensor) and 0 < outcome.size < 2000 and 0 < outcome.ndim < 6:
            tensors[name] = outcome
    return Program(", ".join(parameters), statements)


def _fill(template, rng, tensors):
    x = rng.choice(list(tensors))
    alike = [name for name, each in tensors.items() if each.shape[-1:] == tensors[x].shape[-1:]]
    y, z = (rng.choice(alike if rng.random() < 0.6 else list(tensors)) for _ in range(2))
    fields = {
        "x": lambda: x,
        "x32": lambda: f"{x}.to_dtype(f32)",
        "y": lambda: y,
        "z": lambda: z,
        **_fields(rng, x, tensors[x].ndim),
    }
    return re.sub(r"\{(\w+)\}", lambda field: str(fields[field[1]]()), template)


def _fields(rng, x, rank):
    def axis():
        return rng.randint(-rank, rank)

    def entry():
        start, stop = rng.choice(["", "", 1, -1]), rng.choice(["", "", 1, -1])
        return rng.choice(
            [None, "...", 0, -1, 3, [0, 0], *[f"{start}:{stop}:{rng.choice([1, 1, 2, -1])}"] * 5]
        )

    return {
        "axis": axis,
        "axes": lambda: rng.choice([None, axis(), axis(), (axis(), axis())]),
        "order": lambda: ", ".join(map(str, rng.sample(range(rank), rank))),
        "counts": lambda: ", ".join(map(str, rng.choices([1, 2], k=rank + rng.randint(0, 1)))),
        "entry": entry,
        "n": lambda: rng.randint(1, 3),
        "pad": lambda: rng.randint(0, 1),
        "size": lambda: rng.choice([2, 3, 4, *[f"{x}.shape[{rng.randint(-1, 0)}]"] * 3, f"2 * len({x})"]),
        "scalar": lambda: rng.choice([0, 1, 2, 2, 0.5, 300]),
        "flag": lambda: rng.choice([True, False]),
        "dtype": lambda: "sh." + rng.choice(["f32", "f32", "f64", "f16", "i64", "u8", "boolean"]),
    }
