"""Writes the log from its own thread, so that a stalled disk or pipe never stalls sampling."""

import queue
import threading
from collections import deque
from collections.abc import Sequence

from memtop.logs.writer import LogWriter
from memtop.model.errors import MemtopError
from memtop.model.records import Record

# Past this many ticks behind a stalled reader, the oldest unwritten ones are dropped.
MOST_PENDING_TICKS = 2000


class Recorder:
    """While writing fails, `error` says why. The writer keeps those lines and tries again."""

    def __init__(self, writer: LogWriter) -> None:
        self.path = writer.path
        self.error: MemtopError | None = None
        self._writer = writer
        self._pending: deque[Sequence[Record]] = deque()
        self._dropped = 0
        self._lock = threading.Lock()
        # Waking a thread through this queue takes a fraction of what an Event does.
        self._wakes: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()

    def add(self, records: Sequence[Record]) -> None:
        with self._lock:
            if len(self._pending) >= MOST_PENDING_TICKS:
                self._dropped += len(self._pending.popleft())
            self._pending.append(records)
        if self._wakes.empty():
            self._wakes.put(None)

    def close(self, wait_s: float = 10.0) -> None:
        self._closing = True
        self._wakes.put(None)
        self._thread.join(wait_s)

    def _run(self) -> None:
        while self._pending or not self._closing:
            self._wakes.get()
            while self._pending:
                with self._lock:
                    records, dropped, self._dropped = self._pending.popleft(), self._dropped, 0
                if dropped:
                    self._writer.count_dropped(dropped)
                for record in records:
                    self._write(record)
        self._writer.close()

    def _write(self, record: Record) -> None:
        try:
            self._writer.write(record)
        except MemtopError as error:
            self.error = error
        else:
            self.error = None
