"""Decides what `shaped check` checks: which runs of mypy, and which notebooks."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mypy.find_sources import InvalidSourceList, SourceFinder
from mypy.fscache import FileSystemCache
from mypy.main import process_options
from mypy.modulefinder import BuildSource, matches_exclude, matches_gitignore
from mypy.options import Options

_NOT_SOURCES = ("__pycache__", "node_modules", "site-packages")


class Plan(NamedTuple):
    """`runs` holds the arguments of each run of mypy."""

    runs: list[list[str]]
    notebooks: list[Path]
    has_summary: bool


def plan(arguments: Sequence[str]) -> Plan:
    """The files that the arguments name, or else those of mypy's configuration, or else this folder's."""
    notebooks = [Path(each) for each in arguments if each.endswith(".ipynb") and not each.startswith("-")]
    rest = [each for each in arguments if Path(each) not in notebooks]
    given, options = process_options(rest, require_targets=False, program="shaped check")
    if notebooks:
        # The files of the configuration are not wanted beside notebooks that were asked for by name.
        listed = {*(options.files or ()), *(options.packages or ()), *(options.modules or ())}
        is_named = given and (not listed or any(map(os.path.exists, rest)))
        return Plan([rest] if is_named else [], notebooks, options.error_summary)
    if given:
        return Plan([rest], [], options.error_summary)
    found = list(_files(options))
    notebooks = [each for each in found if each.suffix == ".ipynb"]
    runs: list[list[str]] = []
    seen: set[tuple[str, bytes]] = set()
    for modules in _without_clashes([each for each in found if each.suffix != ".ipynb"], options):
        # From a shared cache, the copy of a file would get the errors of the original, with the original's path.
        contents = {(module, Path(path).read_bytes()) for module, path in modules.items()}
        is_apart = options.cache_dir != os.devnull and any(text.strip() for _, text in contents & seen)
        cache = [f"--cache-dir={Path(options.cache_dir, f'run-{len(runs)}')}"] * is_apart
        runs.append([*rest, *cache, *modules.values()])
        seen |= contents
    return Plan(runs if found else [[*rest, "."]], notebooks, options.error_summary)


def _files(options: Options) -> Iterator[Path]:
    """Those that mypy would find, and the notebooks, but for environments and what git ignores."""
    cache = FileSystemCache()

    def is_wanted(path: Path) -> bool:
        return not (
            path.name.startswith(".")
            or path.name in _NOT_SOURCES
            or any(os.path.exists(path / mark) for mark in ("pyvenv.cfg", "conda-meta"))
            or matches_exclude(str(path), options.exclude, cache, False)
            or matches_gitignore(str(path), cache, False)
        )

    for folder, inner, names in os.walk("."):
        inner[:] = sorted(each for each in inner if is_wanted(Path(folder, each)))
        for path in (Path(folder, name) for name in sorted(names)):
            is_shadowed = path.suffix == ".py" and f"{path.name}i" in names
            if (
                path.suffix in (".py", ".pyi", ".ipynb")
                and not is_shadowed
                and path.is_file()
                and is_wanted(path)
            ):
                yield path


def _without_clashes(paths: Sequence[Path], options: Options) -> list[dict[str, str]]:
    """mypy refuses two modules of one name, such as `a/train.py` and `b/train.py`, so those get a run each."""
    finder = SourceFinder(FileSystemCache(), options)
    by_folder: dict[str, list[BuildSource]] = {}
    for path in paths:
        try:
            module, folder = finder.crawl_up(str(path))
        except InvalidSourceList:
            module, folder = path.stem, str(path.parent)
        by_folder.setdefault(folder, []).append(BuildSource(str(path), module))
    runs: list[dict[str, str]] = []
    for sources in by_folder.values():
        modules = {each.module: each.path or "" for each in sources}
        run = next((each for each in runs if each.keys().isdisjoint(modules)), None)
        if run is None:
            runs.append(modules)
        else:
            run.update(modules)
    return runs
