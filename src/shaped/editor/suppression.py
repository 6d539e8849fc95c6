"""The comments and settings that silence an error, read as mypy reads them."""

import re
from collections.abc import Sequence
from itertools import takewhile

from shaped.analysis import Finding
from shaped.editor.text import lines_of
from shaped.mypy.settings import Settings

_IGNORE = re.compile(r"#\s*type:\s*ignore\b(?:\s*\[(?P<codes>[^\]]*)\])?")


def unsuppressed(findings: Sequence[Finding], module: str, text: str, settings: Settings) -> list[Finding]:
    lines = lines_of(text)
    heading = takewhile(lambda line: line.lstrip()[:1] in ("", "#"), lines)
    everywhere = list(map(_IGNORE.match, heading))

    def is_silenced(finding: Finding) -> bool:
        code = finding.code or "misc"
        beside = map(_IGNORE.search, lines[finding.site.line - 1 : finding.site.end_line])
        return not settings.reports(module, text, code) or any(
            not each["codes"] or code in re.findall(r"[\w-]+", each["codes"])
            for each in filter(None, (*everywhere, *beside))
        )

    return [each for each in findings if not is_silenced(each)]
