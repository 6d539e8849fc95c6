"""MkDocs hooks that take the navigation from the README, and the API's names from the package."""

import inspect
import re
import sys
from collections import defaultdict
from pathlib import Path

import shaped
from shaped import markers

DOCS = Path(__file__).parent
# The markers are aliases, whose definitions would tell a reader nothing.
DESCRIBED_BY_HAND = {"Tensor", *markers.__all__}


def on_config(config):
    """Order the pages as the README's table does. A page that it lacks comes after them."""
    readme = (DOCS.parent / "README.md").read_text(encoding="utf-8")
    titles = {page: title for title, page in re.findall(r"^\| \[(.+)\]\(docs/(.+\.md)\)", readme, re.M)}
    present = sorted(path.name for path in DOCS.glob("*.md"))
    listed = [{title.strip("`"): page} for page, title in titles.items() if page in present]
    config.nav = [*listed, *(page for page in present if page not in titles), *config.nav]


def on_page_markdown(markdown, **_):
    return markdown.replace("<!-- public names: functions -->", _functions()).replace(
        "<!-- public names: classes -->", _classes()
    )


def _entry(name, level):
    return f"::: shaped.api.{name}\n    options: {{show_root_heading: true, heading_level: {level}}}\n"


def _is_function(name):
    return inspect.isfunction(inspect.unwrap(getattr(shaped, name)))


def _functions():
    """A section for each module that defines public functions."""
    families = defaultdict(list)
    for name in filter(_is_function, shaped.__all__):
        families[getattr(shaped, name).__module__].append(name)
    sections = []
    for module in sorted(families, key=lambda module: module.split(".")[-1]):
        summary = sys.modules[module].__doc__.split("\n\n")[0]
        sections.append(f"## {module.split('.')[-1].capitalize()}\n\n{summary}\n")
        sections += [_entry(name, 3) for name in families[module]]
    return "\n".join(sections)


def _classes():
    names = [name for name in shaped.__all__ if not _is_function(name) and name not in DESCRIBED_BY_HAND]
    return "\n".join(_entry(name, 2) for name in names)
