"""The holder that explains a leak, and how a restarted program compares with its last run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from memtop.model import events, locations
from memtop.model.records import Event, Json
from memtop.model.shares import LOST_BLOCKS, LOST_PATTERNS, explains
from memtop.model.steps import NextAction
from memtop.model.text import printable
from memtop.model.units import format_rate

_PLURALS = {"Object": "Objects", "(string)": "Strings", "str": "Strings", "malloc block": "Blocks"}
_PLURALS |= {name: name for name in ("Goroutines", "Allocations")}
_LONGEST_TEXT = 1000


@dataclass(frozen=True, slots=True)
class Culprit:
    """It has only names from the program's code, since it is logged."""

    # The class of what piles up.
    what: str
    # The holder's short name, such as `registry.byId`. Empty where nothing holds the memory.
    holder: str
    path: tuple[str, ...]
    path_text: str
    # `file:line`.
    location: str | None
    pattern: str
    fix: str
    # The part of the process's growth that it explains, from 0 to 1.
    share: float
    rate_bytes_per_hour: float
    # The part of its growth that lies in the allocator's blocks.
    native_bytes: int = 0
    # The time of each count, and the bytes that the holder had then.
    growth: tuple[tuple[float, int], ...] = ()
    # For lost memory, the function that blame has named. `location` is then its line.
    allocated_by: str = ""

    @property
    def is_lost(self) -> bool:
        """Whether nothing refers to the memory, so that it has no holder."""
        return self.pattern in LOST_PATTERNS

    @property
    def action(self) -> NextAction | None:
        """What can tell more, but only by going inside the process."""
        return NextAction.BLAME if self.is_lost and not self.allocated_by else None

    @property
    def short_location(self) -> str | None:
        return self.location and locations.short_location(self.location)

    @property
    def summary(self) -> str:
        explains = f"explain {self.share:.0%} of the growth."
        if self.is_lost:
            site = ", ".join(filter(None, (self.allocated_by, self.short_location)))
            made = f" They come from {site}." * bool(self.allocated_by)
            return f"{self._plural} that nothing refers to pile up, and {explains}{made}"
        where = ", ".join(filter(None, (self.holder, self.short_location)))
        return f"{self._plural} pile up{f' in {where}' if where else ''}, and {explains}"

    @property
    def _plural(self) -> str:
        what = self.what
        if self.pattern == LOST_BLOCKS:
            return "Blocks"
        if what.endswith("()") and " " not in what:
            return f"{what} functions"
        if what.startswith("entries in "):
            return "Entries"
        return _PLURALS.get(what) or (what if what.endswith(" and others") else f"{what} objects")

    def to_json(self) -> Json:
        lists = {"path": list(self.path), "growth": [list(point) for point in self.growth]}
        return {**asdict(self), **lists, "summary": self.summary}


@dataclass(frozen=True, slots=True)
class LastRun:
    """The process that this one replaced."""

    pid: int
    status: str
    rate_bytes_per_hour: float | None
    culprit: Culprit | None = None
    # Whether that culprit grows in this run too. None until there is evidence either way.
    still_grows: bool | None = None

    def summary(self, rate_now: float | None = None) -> str:
        """`rate_now` is the new run's, in bytes per hour."""
        rate = format_rate(self.rate_bytes_per_hour)
        did = {"leak": f"leaked {rate}", "stable": "was stable", "retention": "kept freed memory"}
        text = f"The last run {did.get(self.status, 'was too short to judge')}"
        text += "." if rate_now is None else f"; this one is at {format_rate(rate_now)}."
        if not self.culprit:
            return text
        unnamed = "The lost memory" if self.culprit.is_lost else "Its culprit"
        holder = self.culprit.holder or unnamed
        outcomes = {True: "still grows.", False: "no longer grows.", None: "is being watched."}
        return f"{text} {holder} {outcomes[self.still_grows]}"

    def to_json(self) -> Json:
        return {**asdict(self), "culprit": self.culprit and self.culprit.to_json()}


def standing_culprit(happened: Sequence[Event]) -> Culprit | None:
    """From one process's events, oldest first: the last culprit, unless it was withdrawn."""
    culprit = _culprit(_newest(happened, events.CULPRIT).get("culprit"))
    if culprit and culprit.is_lost:
        return _with_site(culprit, _list(_newest(happened, events.BLAME).get("sites")))
    return culprit


def last_run(happened: Sequence[Event]) -> LastRun | None:
    data = _newest(happened, events.LAST_RUN).get("last_run")
    if not isinstance(data, dict) or not isinstance(data.get("pid"), int):
        return None
    grows = data.get("still_grows")
    return LastRun(
        data["pid"],
        _text(data.get("status")),
        _number(data.get("rate_bytes_per_hour")),
        _culprit(data.get("culprit")),
        grows if isinstance(grows, bool) else None,
    )


def _with_site(culprit: Culprit, sites: Sequence[object]) -> Culprit:
    site = sites[0] if sites and isinstance(sites[0], dict) else {}
    # Both are shares of the same growth, so at least this much of it is lost and from that site.
    if not explains(culprit.share + (_number(site.get("share")) or 0.0) - 1):
        return culprit
    file, line = _text(site.get("file")), _number(site.get("line"))
    location = f"{file}:{line:.0f}" if file and line else None
    return replace(culprit, allocated_by=_text(site.get("function")), location=location)


def _newest(happened: Sequence[Event], kind: str) -> Mapping[str, Any]:
    found = next((each for each in reversed(happened) if each.kind in (kind, events.EXEC)), None)
    return found.data if found else {}


def _culprit(data: object) -> Culprit | None:
    """A log can be damaged or edited, so every field is checked."""
    if not isinstance(data, dict) or not _text(data.get("what")):
        return None
    pairs = (point for point in _list(data.get("growth")) if len(_list(point)) == 2)
    points = ((_number(t), _number(size)) for t, size in pairs)
    return Culprit(
        _text(data["what"]),
        _text(data.get("holder")),
        tuple(map(_text, _list(data.get("path")))),
        _text(data.get("path_text")),
        _text(data.get("location")) or None,
        _text(data.get("pattern")),
        _text(data.get("fix")),
        min(max(_number(data.get("share")) or 0.0, 0.0), 1.0),
        _number(data.get("rate_bytes_per_hour")) or 0.0,
        int(_number(data.get("native_bytes")) or 0),
        tuple((t, int(size)) for t, size in points if t is not None and size is not None),
    )


def _text(value: object) -> str:
    return printable(value, _LONGEST_TEXT) if isinstance(value, str) else ""


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _number(value: object) -> float | None:
    is_number = isinstance(value, int | float) and abs(value) < 2**64 and math.isfinite(value)
    return float(value) if is_number else None  # type: ignore[arg-type]
