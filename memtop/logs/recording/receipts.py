"""Receipts record which files memtop made. Clean-up deletes no file that lacks one.

Each run keeps a receipt in a hidden folder beside its files. A name alone proves nothing, since
a user's copy can have a similar name. The receipt is locked while the run lasts, and is renamed
once the run has seen a leak or a crash, and for as long as memory is about to run out.
"""

import contextlib
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from memtop.model import events
from memtop.model.private_files import is_locked, make_folder, whole_file
from memtop.model.records import Event, Identity, Record, Sample
from memtop.model.verdict import Status

_FOLDER = ".runs"
_KEPT = ".kept"
# The counters for the room below a limit that memtop shares with the process, and for that limit.
_SHARED_LIMITS = (("cgroup_max_headroom", "cgroup_max"), ("host_available", "host_total"))
_LEAST_FREE_SHARE = 0.05


class Receipt:
    """The receipt of a live run. Failures are raised as `OSError`."""

    def __init__(self, folder: Path, name: str) -> None:
        self._path = make_folder(folder / _FOLDER) / name
        self._renaming = threading.Lock()
        self._is_kept = False
        with whole_file(self._path) as file:
            # The duplicate descriptor keeps the lock that `whole_file` took, until the run ends.
            self._file = open(os.dup(file.fileno()), "ab", buffering=0)  # noqa: SIM115

    def add(self, line: bytes) -> None:
        self._file.write(line + b"\n")

    def set_kept(self, is_kept: bool) -> None:
        """Say whether the run's files are exempt from clean-up."""
        with self._renaming:
            if is_kept == self._is_kept:
                return
            earlier, self._is_kept = self._path, is_kept
            self._path = earlier.with_name(earlier.name.removesuffix(_KEPT) + _KEPT * is_kept)
            try:
                earlier.rename(self._path)
            except OSError:
                with contextlib.suppress(OSError):
                    earlier.unlink()

    def close(self) -> None:
        self._file.close()


@dataclass(frozen=True, slots=True)
class Run:
    """A run, as its receipt shows it."""

    receipt: Path
    is_live: bool

    @property
    def name(self) -> str:
        return self.receipt.name.removesuffix(_KEPT)

    @property
    def is_protected(self) -> bool:
        return self.is_live or self.receipt.suffix == _KEPT

    def forget(self) -> None:
        self.receipt.unlink(missing_ok=True)


def runs_in(folder: Path) -> list[Run]:
    """Oldest first."""
    found = []
    for receipt in (folder / _FOLDER).glob("[!.]*"):
        with contextlib.suppress(OSError):
            # Test the lock before stat, which then fails if the receipt was renamed meanwhile.
            run = Run(receipt, is_locked(receipt))
            found.append((receipt.stat().st_mtime_ns, run))
    return [run for _, run in sorted(found, key=lambda each: each[0])]


def disown(path: Path) -> None:
    """Remove a recording's receipt, so that clean-up leaves the recording alone."""
    with contextlib.suppress(OSError):
        (path.parent / _FOLDER / path.name).unlink()


class IncidentDetector:
    """Tells from a run's records whether it saw a leak or a crash.

    When memory runs out, memtop is killed first or leaves, and so never sees the crash. A run that
    ends while memory is short therefore counts as one that saw it.
    """

    def __init__(self) -> None:
        self._saw_incident = False
        self._short_of_memory: set[int] = set()
        # The target and any process that had a snapshot, but not short-lived children.
        self._main_pids: set[int] = set()

    @property
    def has_incident(self) -> bool:
        return self._saw_incident or bool(self._short_of_memory)

    def observe(self, records: Sequence[Record]) -> None:
        for record in records:
            if isinstance(record, Identity) and not self._main_pids:
                self._main_pids.add(record.pid)
            elif isinstance(record, Sample) and _is_short_of_memory(record):
                self._short_of_memory.add(record.pid)
            elif isinstance(record, Sample):
                self._short_of_memory.discard(record.pid)
            elif isinstance(record, Event):
                if record.kind == events.SNAPSHOT:
                    self._main_pids.add(record.pid)
                self._saw_incident |= self._is_incident(record)
                if record.kind == events.EXIT:
                    self._short_of_memory.discard(record.pid)

    def _is_incident(self, event: Event) -> bool:
        if event.kind == events.VERDICT:
            return event.data.get("status") == Status.LEAK
        if event.kind != events.EXIT:
            return event.kind == events.HUNT
        # An exit whose code only the parent could read may have been a crash.
        is_unexplained = event.pid in self._main_pids and event.data.get("exit_code") is None
        return is_unexplained or any(map(event.data.get, ("signal", "exit_code", "oom_killed")))


def _is_short_of_memory(sample: Sample) -> bool:
    pairs = ((sample.value(room), sample.value(limit)) for room, limit in _SHARED_LIMITS)
    return any(
        room is not None and room < _LEAST_FREE_SHARE * (limit or 0) for room, limit in pairs
    )
