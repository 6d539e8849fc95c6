"""Checks shapes by abstract interpretation of Python source, with the rules that the run time uses.

It imports none of the checked code, and nothing of mypy. The evaluator's modules call one another in a
circle, as expressions, statements and calls do, so they refer to each other by module name.

>>> from shaped.analysis import Project
>>> project = Project(texts={"model.py": "import shaped as sh\\nsh.ones((2, 3)) @ sh.ones((2, 3))"})
>>> [(each.site.line, each.message) for each in project.check("model.py").findings]
[(2, 'cannot multiply (2, 3) by (2, 3): inner sizes 3 and 2 differ')]
"""

from shaped.analysis.project import Project
from shaped.analysis.reports import Finding, Report, Site

__all__ = ["Finding", "Project", "Report", "Site"]
