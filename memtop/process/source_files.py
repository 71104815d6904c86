"""A program's source files, as the program sees them.

The paths come from the target or from a stored snapshot, so nothing but source is ever read: a
regular file of modest size whose real name, after any links, is that of a source file.
"""

import contextlib
import glob
import math
import os
import re
import stat
import textwrap
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from memtop.model.errors import TargetError
from memtop.model.harmless import mask_literals
from memtop.model.locations import split_location
from memtop.model.text import printable
from memtop.model.units import MIB
from memtop.process.linux.process import Process

# A bundle with its map inline can be this large.
_LARGEST_BYTES = 32 * MIB
_WIDEST_LINE, _DEEPEST_INDENT = 160, 16
# A start time is counted from the time of boot, which the kernel gives in whole seconds.
_START_ERROR_S = 2
_SOURCE_NAME = re.compile(
    r".*\.([cm]?[jt]sx?|map|vue|svelte|py[xw]?|c|cc|cpp|cxx|h|hh|hpp|rs|go|java|kt|scala)",
    re.DOTALL,
)


class SourceLine(NamedTuple):
    number: int
    text: str
    # Whether this is the line that was asked for.
    is_marked: bool


class SourceFiles:
    """Reads through a process's root and working folder, or else from this machine's."""

    def __init__(self, process: Process | None = None, start_time: float = math.inf) -> None:
        self._process = process
        self._start_time = start_time

    @classmethod
    def of(cls, pid: object, start_time: object) -> "SourceFiles":
        """Through that very process's root if it still runs. Both values may come from a file."""
        try:
            process = Process(pid) if type(pid) is int and pid > 0 else None
        except (OSError, TargetError):
            process = None
        is_running = process and process.start_time == start_time
        started = start_time if isinstance(start_time, int | float) else math.inf
        return cls(process if is_running else None, started)

    def read(
        self, path: str, largest: int = _LARGEST_BYTES, written_before: float = math.inf
    ) -> bytes | None:
        try:
            with self._open(path) as file:
                status = os.fstat(file.fileno())
                fits = status.st_size <= largest and status.st_mtime <= written_before
                is_source = _SOURCE_NAME.fullmatch(self._real_name(path, file))
                return file.read(largest) if fits and is_source else None
        except (OSError, ValueError, TargetError):
            return None

    def text(self, path: str, largest: int = _LARGEST_BYTES) -> str | None:
        content = self.read(path, largest)
        return None if content is None else content.decode(errors="replace")

    def around(self, location: str | None, context: int = 2) -> list[SourceLine]:
        """The lines around `file:line`, fit to show. Empty if the file is unreadable or edited."""
        file, line = split_location(location or "")
        # In a file that was edited since the start, the line may be another, or the fix itself.
        content = line and self.read(file, written_before=self._start_time + _START_ERROR_S)
        lines = content.decode(errors="replace").removesuffix("\n").split("\n") if content else []
        if not line or line > len(lines):
            return []
        first = max(1, line - context)
        kept = (text.rstrip()[: 4 * _WIDEST_LINE] for text in lines[first - 1 : line + context])
        block = "\n".join(kept).expandtabs(4)
        block = textwrap.dedent(block) if block.startswith(" " * _DEEPEST_INDENT) else block
        masked = map(mask_literals, block.split("\n"))
        return [
            SourceLine(number, printable(text, _WIDEST_LINE), number == line)
            for number, text in enumerate(masked, first)
        ]

    def runs(self, part: str) -> bool:
        """Whether the process's command line has `part` in it."""
        with contextlib.suppress(OSError, TargetError):
            return (
                any(part in word for word in self._process.arguments()) if self._process else False
            )
        return False

    def temporary_files(self, pattern: str) -> Iterator[bytes]:
        """What a compiler has cached in the temporary folder, newest first. Never show these."""
        with contextlib.suppress(OSError, ValueError, TargetError):
            process = self._process if self._process and self._process.alive() else None
            folder = (process.environment() if process else os.environ).get("TMPDIR", "/tmp")
            root = f"/proc/{process.pid}/root" if process else ""
            paths = glob.glob(f"{glob.escape(root + folder)}/{pattern}")
            left_bytes = 2 * _LARGEST_BYTES
            for path in sorted(paths, key=os.path.getmtime, reverse=True):
                with self._open(path.removeprefix(root)) as file:
                    content = file.read(left_bytes)
                left_bytes -= len(content)
                if left_bytes <= 0:
                    return
                yield content

    def _open(self, path: str) -> BinaryIO:
        if self._process and self._process.alive():
            return self._process.open_regular(f"root{path}" if path[:1] == "/" else f"cwd/{path}")
        # The type is checked first, since merely opening a device or a FIFO can have an effect.
        if not os.path.isabs(path) or not stat.S_ISREG(os.stat(path).st_mode):
            raise FileNotFoundError(path)
        return os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")

    def _real_name(self, path: str, file: BinaryIO) -> str:
        if self._process:
            return os.readlink(f"/proc/self/fd/{file.fileno()}")
        return os.path.realpath(path)
