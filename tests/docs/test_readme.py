"""MkDocs checks the manual's links, and this checks the README's."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_each_link_leads_to_a_file():
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert targets
    assert [target for target in targets if not (ROOT / target).is_file()] == []
