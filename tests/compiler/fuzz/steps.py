"""The kinds of step that programs are made of. Each adds a line or two, with its PyTorch spelling.

A step whose result jumps, as `floor` and `argmax` do, takes only exact operands. One that shaped refuses
with a `ShapeError` or `DTypeError` is dropped, so steps need not know every rule.
"""

import math

import shaped as sh
from tests.compiler.fuzz.programs import DTYPES, FLOATS, INTEGERS, NUMBERS, Builder

KINDS = []
SHAPED = range(1, 5)


def kind(weight):
    return lambda function: KINDS.extend([function] * weight) or function


def generate(seed, kinds=KINDS):
    b = Builder(seed)
    program, length = b.program, b.choice([1, 2, 3, 4, 5, 6, 8, 12])
    while len(program.steps) < length and all(each.value is not None for each in program.variables):
        before = len(program.variables)
        try:
            b.choice(kinds)(b)
        except (sh.ShapeError, sh.DTypeError):
            del program.variables[before:]
    used = {operand for step in program.steps for operand in step.operands}
    program.results = [step for step in program.steps if step not in used or b.chance(0.1)]
    return program.giving(program.results)


def _axis(b, x):
    return b.randrange(-x.rank, x.rank)


def _axes(b, x):
    return tuple(b.sample(range(x.rank), b.randint(1, x.rank)))


def _scalar(b, x):
    return b.choice([0.5, -1.25, 2.0, 3.0] if x.is_float else [1, 2, 3, 7])


def _maybe(b, shape, dtype):
    return b.like(shape, dtype) if b.chance(0.6) else None


@kind(6)
def smooth(b):
    x = b.pick(FLOATS)
    name = b.choice(["exp", "expm1", "sin", "cos", "tanh", "erf", "sigmoid", "silu", "softplus", "gelu"])
    if name == "gelu" and b.chance(0.5):
        b.step(f"{x}.gelu('tanh')", f"F.gelu({x}, approximate='tanh')", rounds=True, tame=True)
    elif name == "softplus":
        b.step(f"{x}.softplus()", f"F.softplus({x}, threshold=50)", rounds=True, tame=True)
    elif name in ("silu", "gelu"):
        b.step(f"{x}.{name}()", f"F.{name}({x})", rounds=True, tame=True)
    else:
        b.step(f"{x}.{name}()", rounds=True)


@kind(3)
def singular(b):
    x, name = b.pick(FLOATS), b.choice(["sqrt", "rsqrt", "recip", "log", "log1p"])
    if not x.exact or b.chance(0.7):
        x = b.step(f"{x}.abs() + 0.5", rounds=True)
    b.step(f"{x}.{name}()", f"{x}.{'reciprocal' if name == 'recip' else name}()", rounds=True)


@kind(5)
def piecewise(b):
    x = b.pick(NUMBERS)
    match b.choice(["abs", "neg", "square", "relu", "relu", "leaky_relu", "prelu", "clamp", "nan_to_num"]):
        case "leaky_relu":
            b.step(f"{x}.leaky_relu(0.25)", f"F.leaky_relu({x}, 0.25)")
        case "prelu":
            slope = b.like((), x.dtype)
            b.step(f"{x}.prelu({slope})", f"F.prelu({x}, {slope})", tame=True)
        case "clamp":
            b.step(f"{x}.clamp({-0.75 if x.is_float else 1}, {1.25 if x.is_float else 5})")
        case "nan_to_num":
            x = b.pick(FLOATS, exact=True)
            b.step(f"{x}.nan_to_num(1.0, 2.0, -3.0)")
        case name:
            b.step(f"{x}.{name}()")


@kind(2)
def jumping(b):
    x = b.pick(NUMBERS, exact=True)
    name = b.choice(["floor", "ceil", "round", "trunc", "sign", "isnan", "isinf", "isfinite"])
    b.step(f"{x}.{name}()", tame=name == "sign")


@kind(10)
def arithmetic(b):
    x, symbol = b.pick(NUMBERS), b.choice("++--**/")
    y = _scalar(b, x) if b.chance(0.25) else b.beside(x, exact=symbol == "/")
    if symbol != "/" and b.chance(0.5):
        x, y = y, x
    b.step(f"{x} {symbol} {y}")


@kind(2)
def extreme(b):
    x = b.pick(NUMBERS)
    b.step(f"{x}.{b.choice(['maximum', 'minimum'])}({b.beside(x)})")


@kind(3)
def dividing(b):
    x = b.pick(NUMBERS, exact=True)
    y = b.beside(x, exact=True)
    if not x.is_float and not b.has_faults:
        y = b.step(f"sh.where({y} == 0, 3, {y})", f"torch.where({y} == 0, 3, {y})")
    ours = b.choice([f"{x} // {y}", f"{x} % {y}", f"{x}.fmod({y})"])
    # PyTorch has no derivative of `//`, and traps on the least i64 over -1.
    theirs = f"({x} // {y}).detach()" if "//" in ours else ours
    b.step(ours, None if x.dtype is sh.i64 and (y.value == -1).any() else theirs, rounds=True, tame=True)


@kind(2)
def power(b):
    x = b.pick(NUMBERS)
    if b.chance(0.4):
        b.step(f"{x} ** {b.choice([0, 1, 2, 3, 5])}", rounds=True)
    elif x.is_float:
        base = x if x.exact and b.chance(0.3) else b.step(f"{x}.abs() + 0.5", rounds=True)
        b.step(f"{base} ** {b.choice([-2, 0.5, 1.5, b.beside(x, exact=True)])}", rounds=True, tame=True)
    else:
        y = b.beside(x)
        b.step(f"{x} ** {y}" if b.has_faults else f"{x} ** ({y} & 63)")


@kind(2)
def bitwise(b):
    x = b.pick((*INTEGERS, sh.boolean, sh.boolean))
    b.step(f"~{x}" if b.chance(0.25) else f"{x} {b.choice('&|^')} {b.beside(x)}")


@kind(3)
def comparison(b):
    x = b.pick(NUMBERS, exact=True)
    y = _scalar(b, x) if b.chance(0.3) else b.beside(x, exact=True)
    b.step(f"{x} {b.choice(['==', '!=', '<', '<=', '>', '>='])} {y}")


@kind(3)
def selection(b):
    x = b.pick()
    mask = b.beside(x, sh.boolean)
    if x.dtype is not sh.boolean and b.chance(0.4):
        b.step(f"{x}.masked_fill({mask}, {_scalar(b, x)})")
    else:
        y = b.beside(x)
        b.step(f"sh.where({mask}, {x}, {y})", f"torch.where({mask}, {x}, {y})")


@kind(4)
def conversion(b):
    dtype = b.choice(DTYPES)
    x = b.pick(exact=dtype.kind != "float")
    wide = "double" if dtype.kind == "float" else "bool" if dtype is sh.boolean else "long"
    # Floats that do not fit saturate here, and are undefined in PyTorch.
    fits = wide != "long" or not x.is_float or bool(((x.value > -1) & (x.value < 127)).all())
    b.step(f"{x}.to_dtype(sh.{dtype})", f"{x}.{wide}()" if fits else None)


@kind(6)
def reshape(b):
    x = b.pick()
    rest, shape = x.value.size, []
    for _ in range(b.randint(0, 3)):
        shape.append(b.choice([size for size in range(1, 130) if rest % size == 0 and (rest or size < 4)]))
        rest //= shape[-1]
    _reshaped(b, x, tuple(b.sample([*shape, rest], len(shape) + 1)))


def _reshaped(b, x, shape):
    return b.step(f"{x}.reshape_like({shape})", f"{x}.reshape({shape})")


@kind(6)
def permute(b):
    x = b.pick(ranks=range(2, 5))
    b.step(f"{x}.permute({tuple(b.sample(range(x.rank), x.rank))})")


@kind(6)
def slicing(b):
    x = b.pick(ranks=SHAPED)
    ours, theirs = [], str(x)
    for axis, size in enumerate(x.shape):
        start, stop = sorted([b.randint(0, size // 2), b.randint(size // 2, size)])
        taken = b.choice([slice(None), slice(None), slice(start, stop), slice(start, None, b.randint(2, 3))])
        taken = slice(stop, None, -b.randint(1, 2)) if b.chance(0.15) else taken
        ours.append(
            ":".join("" if each is None else str(each) for each in (taken.start, taken.stop, taken.step))
        )
        theirs += f".index_select({axis}, torch.tensor(range({size})[{ours[-1]}]).long())"
    b.step(f"{x}[{', '.join(ours)}]", theirs)


@kind(2)
def broadcast(b):
    x = b.pick(ranks=range(4))
    axis = b.randint(0, x.rank)
    shape = (*x.shape[:axis], b.size(b.budget // max(x.value.size, 1)), *x.shape[axis:])
    b.step(f"{x}.unsqueeze({axis}).broadcast_like({shape})", f"{x}.unsqueeze({axis}).expand({shape})")


@kind(5)
def layout(b):
    x = b.pick(ranks=SHAPED)
    axis, count = _axis(b, x), b.randint(1, 3)
    match b.choice(["flip", "roll", "repeat", "repeat_interleave", "tril", "triu", "select", "chunk"]):
        case "flip":
            b.step(f"{x}.flip({_axes(b, x)})")
        case "roll":
            b.step(f"{x}.roll({b.randint(-9, 9)}, {axis})")
        case "repeat":
            b.step(f"{x}.repeat{tuple(b.choice([1, 1, 2, 3]) for _ in x.shape)}")
        case "repeat_interleave":
            b.step(f"{x}.repeat_interleave({count}, {axis})")
        case "select" if x.shape[axis]:
            b.step(f"{x}.select({axis}, {b.randrange(x.shape[axis])})")
        case "chunk" if x.shape[axis] and x.shape[axis] % count == 0:
            b.step(f"{x}.chunk({count}, {axis})[{b.randrange(count)}]")
        case "tril" | "triu" as name:
            b.step(f"{x}.{name}({b.randint(-2, 2)})")


@kind(3)
def padding(b):
    x = b.pick(NUMBERS, SHAPED)
    if x.is_float and x.rank > 2 and x.value.size and b.chance(0.5):
        widths = tuple(b.randint(0, min(3, size - 1)) for size in x.shape[:1:-1] for _ in range(2))
        arguments = f"{widths}, {b.choice(['reflect', 'replicate', 'circular'])!r}"
    else:
        widths = tuple(b.choice([0, 1, 1, 2, 5, -1]) for _ in range(2 * b.randint(1, x.rank)))
        arguments = f"{widths}, 'constant', {b.choice([0, _scalar(b, x)])}"
    b.step(f"{x}.pad({arguments})", f"F.pad({x}, {arguments})" if min(x.shape) > 1 else None)


@kind(4)
def joining(b):
    x, name = b.pick(ranks=range(1, 4)), b.choice(["concat", "concat", "stack"])
    axis, parts = b.randrange(x.rank), [x]
    for _ in range(b.randint(1, 3)):
        size = x.shape[axis] if name == "stack" or b.chance(0.5) else b.size(17)
        parts.append(b.like((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype))
    call = f"{name}([{', '.join(map(str, b.sample(parts, len(parts))))}], {axis})"
    b.step(f"sh.{call}", f"torch.{call}")


@kind(9)
def reduction(b):
    name = b.choice(
        ["sum", "sum", "sum", "mean", "max", "min", "prod", "var", "std", "logsumexp", "any", "all"]
    )
    x = b.pick((sh.boolean,) if name in ("any", "all") else NUMBERS, SHAPED)
    axes, keep = _axes(b, x), b.chance(0.4)
    count = math.prod(x.shape[axis] for axis in axes)
    ours = f"{x}.{name}({axes}, {keep})"
    if name == "prod":
        # A long product overflows or not according to its order.
        if not x.is_float or x.shape[axes[0]] <= 8:
            b.step(f"{x}.prod({axes[0]}, {keep})", rounds=True, tame=True)
    elif name in ("var", "std"):
        if count > 2:
            b.step(ours, f"{x}.{name}({axes}, keepdim={keep})", rounds=True, tame=True)
    elif name in ("max", "min"):
        b.step(ours, f"{x}.a{name}({axes}, {keep})")
    else:
        b.step(ours, rounds=True)


@kind(2)
def ordering(b):
    x = b.pick(NUMBERS, SHAPED, exact=True)
    axis, down = _axis(b, x), b.chance(0.5)
    match b.choice(["argmax", "argmin", "argmax", "argsort", "sort", "topk"]):
        case "argsort":
            b.step(f"{x}.argsort({axis}, {down})", f"{x}.argsort(dim={axis}, descending={down}, stable=True)")
        case "sort":
            b.step(f"{x}.sort({axis}, {down})[0]", f"{x}.sort(dim={axis}, descending={down}, stable=True)[0]")
        case "topk":
            count = b.randint(0, x.shape[axis])
            ranked = f"{x}.sort(dim={axis}, descending={down}, stable=True)[0]"
            b.step(f"{x}.topk({count}, {axis}, {down})[0]", f"{ranked}.narrow({axis}, 0, {count})")
        case name:
            b.step(f"{x}.{name}({axis}, {down})")


@kind(5)
def rows(b):
    x = b.pick(FLOATS, SHAPED)
    axis, width = _axis(b, x), x.shape[-1:]
    match b.choice(["softmax", "softmax", "log_softmax", "cumsum", "layer_norm", "rms_norm", "normalize"]):
        case "layer_norm" if width[0] > 2:
            call = f"layer_norm({x}, {width}, {_maybe(b, width, x.dtype)}, {_maybe(b, width, x.dtype)}, 0.01)"
        case "rms_norm":
            call = f"rms_norm({x}, {width}, {_maybe(b, width, x.dtype)}, 0.01)"
        case "normalize":
            call = f"normalize({x}, 2.0, {axis}, 0.125)"
        case "cumsum":
            return b.step(f"{x}.cumsum({axis})", rounds=True)
        case name:
            call = f"{'softmax' if name == 'layer_norm' else name}({x}, {axis})"
    return b.step(f"sh.{call}", f"F.{call}", rounds=True, tame=True)


@kind(2)
def channels(b):
    x = b.pick(FLOATS, range(3, 5))
    if math.prod(x.shape[2:]) < 3 or not x.value.size:
        return
    affine = f"{b.like(x.shape[1:2], x.dtype)}, {b.like(x.shape[1:2], x.dtype)}"
    groups = b.choice([count for count in (1, 2, 3, x.shape[1]) if x.shape[1] % count == 0])
    call = b.choice(
        [
            f"group_norm({x}, {groups}, {affine}, 0.01)",
            f"batch_norm({x}, None, None, {affine}, True, 0.1, 0.01)",
        ]
    )
    b.step(f"sh.{call}", f"F.{call}", rounds=True, tame=True)


@kind(9)
def product(b):
    x = b.pick(FLOATS if b.chance(0.9) else INTEGERS, SHAPED)
    inner = x.shape[-1]
    columns = b.size(4 * b.budget // max(inner, math.prod(x.shape[:-1]), 1))
    match b.choice(["right", "right", "left", "batched", "vector", "linear", "linear"]):
        case "linear":
            call = f"linear({x}, {b.like((columns, inner), x.dtype)}, {_maybe(b, (columns,), x.dtype)})"
            return b.step(f"sh.{call}", f"F.{call}", rounds=True)
        case "left" if x.rank > 1:
            return b.step(f"{b.like((columns, x.shape[-2]), x.dtype)} @ {x}", rounds=True)
        case "batched":
            shape = (*[b.choice([size, size, 1]) for size in x.shape[:-2]], inner, columns)
        case form:
            shape = (inner,) if form == "vector" else (inner, columns)
    return b.step(f"{x} @ {b.like(shape, x.dtype)}", rounds=True)


@kind(2)
def einsum(b):
    x = b.pick(FLOATS, SHAPED)
    sizes = {**dict(zip("abcd", x.shape, strict=False)), "e": b.size(17)}
    first, second = "abcd"[: x.rank], b.sample(list(sizes), b.randint(1, len(sizes)))
    letters = sorted({*first, *second})
    made = "".join(b.sample(letters, b.randint(0, min(4, len(letters)))))
    y = b.like([sizes[letter] for letter in second], x.dtype)
    call = f"einsum('{first},{''.join(second)}->{made}', {x}, {y})"
    b.step(f"sh.{call}", f"torch.{call}", rounds=True, tame=True)


def _image(b, rank):
    if b.chance(0.6):
        return b.pick(FLOATS, [rank + 2])
    sizes = [b.randint(1, 3), b.size(65), *[b.randint(3, 30 if b.is_large else 9) for _ in range(rank)]]
    return b.input(sizes, b.choice(FLOATS))


@kind(6)
def convolution(b):
    rank = b.choice([1, 2, 2])
    x = _image(b, rank)
    if not all(x.shape[1:]):
        return
    inputs = x.shape[1]
    groups = b.choice([count for count in (1, 1, 1, 2, 3, inputs) if inputs % count == 0])
    each = max(1, b.size(min(65, 4 * b.budget * inputs // max(x.value.size, 1)) // groups))
    window, stride, pads, dilation = (
        tuple(b.choice(sizes) for _ in range(rank))
        for sizes in ([1, 2, 3, 3, 5], [1, 1, 1, 2, 3], [0, 1, 1, 2], [1, 1, 1, 2])
    )
    bias = _maybe(b, (each * groups,), x.dtype)
    if b.chance(0.75):
        weight = b.like((each * groups, inputs // groups, *window), x.dtype)
        call = f"conv{rank}d({x}, {weight}, {bias}, {stride}, {pads}, {dilation}, {groups})"
    else:
        weight, extra = b.like((inputs, each, *window), x.dtype), tuple(map(b.randrange, stride))
        call = (
            f"conv_transpose{rank}d({x}, {weight}, {bias}, {stride}, {pads}, {extra}, {groups}, {dilation})"
        )
    b.step(f"sh.{call}", f"F.{call}", rounds=True, tame=True)


@kind(4)
def pooling(b):
    rank = b.choice([1, 2, 2])
    x, window, stride, ceil = _image(b, rank), b.randint(1, 3), b.randint(1, 3), b.chance(0.3)
    if not all(x.shape[1:]):
        return
    common, size = f"{x}, {window}, {stride}, {b.randint(0, window // 2)}", (b.randint(1, 9), b.randint(1, 9))
    calls = [f"max_pool{rank}d({common}, 1, {ceil})", f"avg_pool{rank}d({common}, {ceil}, {b.chance(0.5)})"]
    if rank == 2 and b.chance(0.4):
        calls = [f"adaptive_{name}_pool2d({x}, {size})" for name in ("avg", "max")]
        calls += [f"interpolate({x}, {size}, mode={mode!r})" for mode in ("nearest", "bilinear")]
    _pooled(b, x, b.choice(calls))


def _pooled(b, x, call):
    # Tied maxima share the gradient here, and in PyTorch the first takes all.
    ties = "max" in call and len(set(x.value.flatten().tolist())) < x.value.size
    return b.step(f"sh.{call}", None if ties else f"F.{call}", rounds="max" not in call, tame=True)


@kind(2)
def attention(b):
    query = b.pick(FLOATS, range(2, 5))
    *batch, count, width = query.shape
    keys = b.choice([count, b.size(130)])
    if not query.value.size or not keys or math.prod(batch) * count * keys > 4 * b.budget:
        return
    key, value = (b.like((*batch, keys, size), query.dtype) for size in (width, b.choice([width, 5])))
    masks = [f", {b.like((count, keys), dtype)}" for dtype in (sh.boolean, query.dtype)]
    call = (
        f"scaled_dot_product_attention({query}, {key}, {value}{b.choice(['', ', is_causal=True', *masks])})"
    )
    b.step(f"sh.{call}", f"F.{call}", rounds=True, tame=True)


def _activated(b, x):
    return b.step(f"{x}.{b.choice(['relu', 'tanh', 'sigmoid'])}()", rounds=True)


def _dense(b, x, width):
    """A layer whose results are about as large as its inputs."""
    weight, bias = (
        b.input((x.shape[-1], width), x.dtype, scale=x.shape[-1] ** -0.5),
        b.input((width,), x.dtype),
    )
    # In f16 the product may overflow before an infinite bias is added, and the oracle's f64 does not.
    return b.step(f"{x} @ {weight} + {bias}", rounds=True, tame=x.dtype is sh.f16)


@kind(3)
def network(b):
    """Several layers in a row, which is what the compiler groups and runs by blocks."""
    dtype, scale = b.choice(FLOATS), 4 if b.is_large or b.chance(0.5) else 1
    b.budget = max(b.budget, 10_000 * scale**2)
    batch, width = b.randint(1, 6 * scale), b.randint(2, 17 * scale)
    match b.choice(["dense", "convolutional", "attending"]):
        case "dense":
            x = b.input((batch * b.randint(1, 24), width), dtype)
            for _ in range(b.randint(2, 3)):
                x = _activated(b, _dense(b, x, b.randint(2, 65 * scale)))
        case "convolutional":
            x = b.input((batch, b.choice([1, 3, 8]), b.randint(6, 7 * scale), b.randint(6, 7 * scale)), dtype)
            for _ in range(2):
                weight = b.input((b.choice([4, 7, 16, 32]), x.shape[1], 3, 3), dtype, scale=0.125)
                call = f"conv2d({x}, {weight}, {_maybe(b, weight.shape[:1], dtype)}, 1, 1)"
                x = _activated(b, b.step(f"sh.{call}", f"F.{call}", rounds=True, tame=True))
                x = _pooled(b, x, f"{b.choice(['max', 'avg'])}_pool2d({x}, 2)")
        case "attending":
            heads, each, count = b.randint(1, 4), b.choice([3, 8, 16, 32]), b.randint(2, 20 * scale)
            x = b.input((min(batch, 8), count, width), dtype)
            split, merged = (x.shape[0], count, 3, heads, each), (x.shape[0], count, heads * each)
            all_three = _reshaped(b, _dense(b, x, 3 * heads * each), split)
            parts = ", ".join(f"{all_three}[:, :, {part}].transpose(1, 2)" for part in range(3))
            call = f"scaled_dot_product_attention({parts}, is_causal={b.chance(0.6)}).transpose(1, 2)"
            y = _dense(
                b, _reshaped(b, b.step(f"sh.{call}", f"F.{call}", rounds=True, tame=True), merged), width
            )
            call = f"layer_norm({b.step(f'{x} + {y}')}, ({width},), None, None, 0.01)"
            b.step(f"sh.{call}", f"F.{call}", rounds=True, tame=True)


@kind(3)
def loss(b):
    x = b.pick(FLOATS, SHAPED)
    if not x.value.size:
        return
    options = f"reduction={b.choice(['mean', 'sum', 'none'])!r}"
    if x.rank == 2 and b.chance(0.7):
        labels = b.positions(x.shape[:1], x.shape[1])
        options += f", label_smoothing={b.choice([0.0, 0.25])}"
        call = f"cross_entropy({x}, {labels}, {options})"
    else:
        name = b.choice(
            ["mse_loss", "l1_loss", "huber_loss", "smooth_l1_loss", "binary_cross_entropy_with_logits"]
        )
        call = f"{name}({x}, {b.like(x.shape, x.dtype)}, {options})"
    b.step(f"sh.{call}", f"F.{call}", rounds=True, tame=True)


@kind(7)
def indexing(b):
    x = b.pick(NUMBERS, SHAPED)
    axis = b.randrange(x.rank)
    size, count = x.shape[axis], b.size(2 * b.budget * x.shape[axis] // max(x.value.size, 1))
    shape, before = (*x.shape[:axis], count, *x.shape[axis + 1 :]), ":, " * axis
    match b.choice(
        ["index", "index", "gather", "scatter", "scatter_add", "index_put", "embedding", "one_hot"]
    ):
        case "gather":
            b.step(f"{x}.gather({axis}, {b.positions(shape, size)})")
        case "scatter" | "scatter_add" as name:
            ours = f"{x}.{name}({axis}, {b.positions(shape, size)}, {b.like(shape, x.dtype)})"
            # PyTorch gives a gradient to values that a later one overwrites.
            b.step(ours, ours if "add" in name else None, rounds="add" in name)
        case "index_put":
            index, values = b.positions((count,), x.shape[0]), b.like((count, *x.shape[1:]), x.dtype)
            b.step(f"{x}.index_put(({index},), {values}, True)", rounds=True)
        case "embedding" if x.rank == 2:
            call = f"embedding({b.positions(b.sizes(2, 65), x.shape[0])}, {x})"
            b.step(f"sh.{call}", f"F.{call}")
        case "one_hot" if size:
            call = f"one_hot({b.positions((count,), size)}, {size})"
            b.step(f"sh.{call}", f"F.{call}")
        case _:
            b.step(f"{x}[{before}{b.positions((count,), size, -size)}]")


@kind(3)
def composite(b):
    """Ops that PyTorch spells in other ways."""
    x = b.pick(FLOATS, range(2, 5))
    if min(x.shape) < 2:
        return
    y, rows = b.like(x.shape, x.dtype), x.shape[0]
    spellings = [
        (f"{x}.standardize(-1, 0.125)", f"F.layer_norm({x}, {x.shape[-1:]}, eps=0.125)"),
        (f"sh.rmse_loss({x}, {y} + 1)", f"F.mse_loss({x}, {y} + 1).sqrt()"),
        (
            f"sh.kl_div({x}, {y}.minimum(0), reduction='sum', log_target=True)",
            f"F.kl_div({x}, {y}.minimum({y} * 0), reduction='sum', log_target=True)",
        ),
        (f"sh.cross_entropy({x}, {y}.sigmoid(), axis=1)", f"F.cross_entropy({x}, {y}.sigmoid())"),
        (f"{x}.global_avg_pool2d()", f"{x}.mean((-2, -1))"),
        (f"{x}.rearrange('a ... b -> (b a) ...')", f"{x}.movedim(-1, 0).flatten(0, 1)"),
        (f"{x}.split([1, {rows - 1}])[1] * {x}.unbind()[1]", f"{x}[1:] * {x}[1]"),
        (f"sh.grad(lambda z: (z.tanh() * z).sum())({x})", f"{x}.tanh() + {x} * (1 - {x}.tanh() ** 2)"),
        (f"{x}[sh.permutation({rows})][sh.randint(0, {rows}, (3,))]", None),
    ]
    b.step(*b.choice(spellings), rounds=True, tame=True)


@kind(2)
def creation(b):
    x = b.pick(FLOATS, SHAPED)
    options = f"dtype=sh.{x.dtype}"
    match b.choice(["dropout", "uniform", "normal", "arange", "full"]):
        case "dropout":
            b.step(f"{x}.dropout(0.5)", None)
        case "arange":
            b.step(
                f"{x} * (sh.arange({x.shape[-1]}) % 5).to_dtype(sh.{x.dtype})",
                f"{x} * (torch.arange({x.shape[-1]}) % 5)",
            )
        case "full":
            b.step(f"sh.full({x.shape}, 1.5, {options})", f"torch.full({x.shape}, 1.5).double()")
        case name:
            b.step(f"sh.{name}({x.shape}, {options})", None, rounds=True)
