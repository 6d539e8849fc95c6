"""The comments that silence an error, read as mypy reads them."""

import re
from collections.abc import Sequence
from itertools import takewhile

from shaped.analysis import Finding
from shaped.editor.text import lines_of

_IGNORE = re.compile(r"#\s*type:\s*ignore\b(?:\s*\[(?P<codes>[^\]]*)\])?")
_SETTING = re.compile(r"""^# mypy: .*?(?:ignore.errors|disable.error.code\s*=\s*(?P<codes>"[^"]*"|[\w-]+))""")


def unsuppressed(findings: Sequence[Finding], text: str) -> list[Finding]:
    lines = lines_of(text)
    heading = takewhile(lambda line: line.lstrip()[:1] in ("", "#"), lines)
    everywhere = [*map(_IGNORE.match, heading), *map(_SETTING.match, lines)]

    def is_silenced(finding: Finding) -> bool:
        beside = map(_IGNORE.search, lines[finding.site.line - 1 : finding.site.end_line])
        return any(
            not each["codes"] or (finding.code or "misc") in re.findall(r"[\w-]+", each["codes"])
            for each in filter(None, (*everywhere, *beside))
        )

    return [each for each in findings if not is_silenced(each)]
