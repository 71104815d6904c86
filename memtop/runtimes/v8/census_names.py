"""Names a holder from a census alone, for a heap whose graph would cost too much.

A census cannot tell a field from a key, so a property is shown only if the source has its name.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from memtop.heap.census import SiteCount
from memtop.heap.language import Pattern
from memtop.model.harmless import HIDDEN_KEY, is_plain_name
from memtop.process.source_files import SourceFiles
from memtop.runtimes.v8.libraries import PERFORMANCE_ENTRIES
from memtop.runtimes.v8.mappings import Position
from memtop.runtimes.v8.names import LOCAL, TOKENS, scope_name
from memtop.runtimes.v8.patterns import LISTENERS, TIMERS
from memtop.runtimes.v8.source_maps import SourceMaps

_SCOPE = "scope of "
_FOREIGN = re.compile(r"^node:|node_modules/")
_MOST_FILES, _LONGEST_SOURCE = 50, 200_000
_CONTAINERS = ("Array", "Map", "Set")
_FIX = "It only ever grows: delete entries when they are done with, or cap their number."
_NO_FIX = "It only ever grows, and none of your variables leads to it. A snapshot tells more."
# Node's own names for holders that have one use.
_KNOWN_HOLDERS = {"_events": LISTENERS, "<symbol kEvents>": LISTENERS, "timerListMap": TIMERS}
_KNOWN_HOLDERS |= dict.fromkeys(
    ("markEntryBuffer", "measureEntryBuffer"),
    Pattern(PERFORMANCE_ENTRIES.name, PERFORMANCE_ENTRIES.fix),
)


class HolderStep(NamedTuple):
    """`label` is the field or variable, or None for an index or a key. `kind` is what it holds."""

    label: str | None
    kind: str
    is_variable: bool = False


class CensusNames:
    def __init__(self, kinds: Iterable[str], sources: SourceFiles) -> None:
        """`kinds` includes each module's scope."""
        self._kinds, self._sources, self._maps = kinds, sources, SourceMaps(sources)

    def describe(self, path: Sequence[HolderStep], item: str | None) -> SiteCount | None:
        """None where the path has no name to show."""
        file = _file(path[0].kind)
        root = scope_name(file) if file else "global"
        steps = [step for step in path[1:] if step.label]
        if (local := _from_local_on(steps)) is not None:
            file, (root, steps) = None, local
        elif file is None and path[0].kind != "global":
            return None
        own = [each for each in map(_file, self._kinds) if each and not _FOREIGN.search(each)]
        files = list(dict.fromkeys([*filter(None, [file]), *own]))[:_MOST_FILES]
        doubtful = {str(step.label) for step in steps if not step.is_variable} | {item or "Object"}
        written = self._written(doubtful, files) | {"_events"}
        names = [
            str(step.label) if step.is_variable or step.label in written else HIDDEN_KEY
            for step in steps
        ]
        if not set(names) - {HIDDEN_KEY}:
            return None
        is_own = file is None or file in own
        searched = [file] if file and is_own else files if root == "global" else []
        places = [self._place(name, searched) for name in names]
        names = [(at and at.name) or name for at, name in zip(places, names, strict=True)]
        last = next(filter(None, reversed(places)), None)
        what = item if item and item in written else "Object"
        if declared := self._place(what, searched, is_class=True):
            what = declared.name or what
        location = last and f"{last.file}:{last.line + 1}"
        return SiteCount(what, (root, *names), location, _pattern(path, is_own), 0, 0)

    def _written(self, names: set[str], files: Sequence[str]) -> set[str]:
        """Those of `names` that the files have outside their comments and strings."""
        missing = {name.lstrip("#") for name in names if is_plain_name(name.lstrip("#"))}
        found = set()
        for file in files:
            text = (self._sources.text(file) or "")[:_LONGEST_SOURCE] if missing else ""
            if any(name in text for name in missing):
                found |= missing & {token["name"] for token in TOKENS.finditer(text)}
                missing -= found
        return {name for name in names if name.lstrip("#") in found}

    def _place(self, name: str, files: Sequence[str], is_class: bool = False) -> Position | None:
        """A minifier gives one name to many things, so there only a top-level variable counts."""
        for script in map(self._maps.script, files if name != HIDDEN_KEY else ()):
            if name not in (code := script.code).text:
                continue
            offset = code.declaration(name, code.top_level)
            is_minified = script.map is not None and len(name.lstrip("#")) < 3
            if offset is None and not (is_class or is_minified):
                offset = code.assignment(name, 0)
            if position := script.position_of(offset):
                return position
        return None


def _file(kind: str) -> str | None:
    """Code from `eval` or a URL can have any name, so only files and Node's modules count."""
    file = kind.removeprefix(_SCOPE).removeprefix("file://").partition("?")[0]
    return file if kind.startswith(_SCOPE) and file.startswith(("/", "node:")) else None


def _from_local_on(steps: Sequence[HolderStep]) -> tuple[str, list[HolderStep]] | None:
    """What leads to a suspended function is only whatever it happens to wait for."""
    for index, step in reversed(list(enumerate(steps))):
        if step.is_variable and (local := LOCAL.fullmatch(str(step.label))):
            function = f"{local[1]}()" if local[1] else "async code"
            first = step._replace(label=f"a variable of {function}")
            return f"(suspended {function})", [first, *steps[index + 1 :]]
    return None


def _pattern(path: Sequence[HolderStep], is_own: bool) -> Pattern:
    """The stock fix fits only a container that the user's code can change."""
    labels = [step.label for step in path if step.label]
    if known := next(filter(None, map(_KNOWN_HOLDERS.get, labels[-2:])), None):
        return known
    container = path[-1].kind if path[-1].kind in _CONTAINERS else "object"
    return Pattern(f"unbounded {container}", _FIX if is_own else _NO_FIX, is_specific=False)
