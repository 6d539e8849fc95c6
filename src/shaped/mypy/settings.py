"""What a user's mypy configuration says of shape errors, for the checks that do not run mypy."""

import os
from collections.abc import Iterator
from functools import lru_cache
from io import StringIO
from pathlib import Path
from typing import Any, Final

from mypy import defaults
from mypy.config_parser import parse_config_file, parse_mypy_comments
from mypy.errorcodes import error_codes
from mypy.options import Options
from mypy.util import get_mypy_comments

from shaped.analysis.sources import Source

FILE_NAMES: Final = (*defaults.CONFIG_NAMES, *defaults.SHARED_CONFIG_NAMES)


class Settings:
    """Those that mypy would read if it ran in `folder`. Imports are first looked for in `folders`."""

    def __init__(self, folder: Path) -> None:
        found = (each for path in _candidates(folder.absolute()) if (each := _read(path)))
        self._options = options = next(found, None) or Options()
        home = Path(options.config_file).parent if options.config_file else folder
        listed = [*os.environ.get("MYPYPATH", "").split(os.pathsep), *options.mypy_path]
        self.folders = [os.path.normpath(home / each) for each in listed if each]

    def reports(self, module: str, text: str, code: str) -> bool:
        """Whether a module's errors of this code are shown, given its `# mypy:` comments too."""
        options = self._for(module, text)
        kind = error_codes[code]
        is_on = kind.default_enabled or kind in options.enabled_error_codes
        return is_on and kind not in options.disabled_error_codes and not options.ignore_errors

    def is_silent(self, source: Source) -> bool:
        return source.is_installed or self._for(source.module, source.text).ignore_errors

    def skips(self, module: str) -> bool:
        """Whether a module is left unread unless it is one of the checked files."""
        return self._options.clone_for_module(module).follow_imports in ("skip", "error")

    def _for(self, module: str, text: str) -> Options:
        options = self._options.clone_for_module(module)
        if comments := get_mypy_comments(text):
            return options.apply_changes(_with_known_codes(parse_mypy_comments(comments, options)[0]))
        return options


def _candidates(folder: Path) -> Iterator[Path]:
    for each in (folder, *folder.parents):
        yield from (each / name for name in FILE_NAMES)
        if any(os.path.exists(each / mark) for mark in (".git", ".hg")):
            break
    yield from map(Path, defaults.USER_CONFIG_FILES)


def _read(path: Path) -> Options | None:
    try:
        return _parsed(str(path), path.read_bytes())
    except (OSError, ValueError):
        return None


@lru_cache(maxsize=16)
def _parsed(path: str, content: bytes) -> Options | None:
    """None for a file that has nothing for mypy. Its faults are for `shaped check` to report."""
    options, unheard = Options(), StringIO()
    parse_config_file(options, lambda: None, path, unheard, unheard)
    options.process_error_codes(error_callback=unheard.write)
    options.per_module_options = {
        pattern: _with_known_codes(section) for pattern, section in options.per_module_options.items()
    }
    return options if options.config_file else None


def _with_known_codes(section: dict[str, Any]) -> dict[str, Any]:
    """mypy would fail on a code that is misspelled, or is another plugin's."""
    lists = section.keys() & {"disable_error_code", "enable_error_code"}
    return section | {key: [each for each in section[key] if each in error_codes] for key in lists}
