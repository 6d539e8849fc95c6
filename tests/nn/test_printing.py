"""How a module prints."""

import shaped as sh
from shaped import nn


class Tower(nn.Module):
    def __init__(self, width, name="<tower>", depth=3):
        self.width, self.name, self.depth = width, name, depth
        self.start = nn.Parameter(sh.zeros((1, width)))
        self.stem = nn.Conv2d(3, width, 3, padding=1)
        self.floors = [*(nn.Linear(width, width) for _ in range(depth)), nn.Linear(width, 2, bias=False)]
        self.left, self.right = nn.MaxPool2d(2), nn.MaxPool2d(2)
        self.itself = [self]


def test_a_module_prints_as_its_tree():
    assert repr(Tower(4)).splitlines() == [
        "Tower(",
        "  width=4",
        "  start: Parameter(f32 (1, 4))",
        "  stem: Conv2d(in_channels=3, out_channels=4, kernel_size=3, padding=1)",
        "  floors.0-2: 3 x Linear(in_features=4, out_features=4)",
        "  floors.3: Linear(in_features=4, out_features=2, bias=False)",
        "  left: MaxPool2d(kernel_size=2)",
        "  right: MaxPool2d(kernel_size=2)",
        ")",
    ]


def test_a_module_keeps_a_repr_of_its_own():
    class Named(nn.Module):
        def __repr__(self):
            return f"named {super().__repr__()}"

    assert repr(nn.Sequential(Named())) == "Sequential(\n  0: named Named()\n)"


def test_a_function_among_layers_prints_as_its_name():
    assert repr(nn.Sequential(sh.relu, nn.Flatten())) == "Sequential(\n  0: relu\n  1: Flatten()\n)"


def test_the_table_escapes_what_it_shows():
    table = Tower(4, name="<b>")._repr_html_()
    assert "<b>" not in table
    assert "&lt;b&gt;" in table
