"""A `memtop record` by an ordinary user, whose log is read while it grows."""

import json

from tests.support.children import wait_until
from tests.support.tools import MEMTOP


class Recording:
    def __init__(self, children, user, *target, prefix=()):
        self.path = user.home / "log.jsonl"
        record = ("record", "-o", self.path, "--interval", "0.25", *target)
        self.child = children.start(*prefix, *user.prefix, *MEMTOP, *record, ready=False)
        wait_until(lambda: self.path.exists() and self.of_type("sample"), "the first sample")

    def of_type(self, kind):
        lines = self.path.read_text().split("\n")[:-1]
        return [record for record in map(json.loads, lines) if record["type"] == kind]

    def await_sample(self):
        size = self.path.stat().st_size
        wait_until(lambda: self.path.stat().st_size > size, "the next sample")

    def stop(self):
        """Before a report, or the log would show the leak pausing while the report starts."""
        self.child.terminate()
        self.child.wait(60)

    def end(self):
        self.child.wait(60)
        return next(event for event in self.of_type("event") if event["kind"] == "exit")
