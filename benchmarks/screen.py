"""What watching costs: the live screen and `record`, beside their peers and the last release.

usage: .venv/bin/python -m benchmarks.screen [--seconds N] [--release MEMTOP] [--only PART]

Each monitor watches its own busy 200 MB target at 1 Hz, on a 200x50 terminal, in the same minute.
"""

import argparse
import compileall
import fcntl
import os
import pty
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
from pathlib import Path

from tests.support.children import PATIENCE_S, Children
from tests.support.node import start_node
from tests.support.tools import MEMTOP, ROOT, TOOLS

STARTS = 7
# A young run is judged again every few seconds. After three minutes its verdict has settled.
WINDOWS_S = {"first minute": 15, "settled": 180}
KEY_PAIRS = 50
NODE_TARGET = """
const kept = Array.from({ length: 1_100_000 }, (_, id) => ({ id, name: `user ${id}` }));
const images = Buffer.alloc(40 << 20, 1);
setInterval(() => JSON.parse(JSON.stringify(kept.slice(0, 200))) && images, 50);
console.log("ready");
"""
PYTHON_TARGET = """
import json, time
kept = [bytearray(1 << 20) for _ in range(190)]
while True:
    json.loads(json.dumps([{"id": n, "name": f"user {n}"} for n in range(200)]))
    time.sleep(0.05)
"""
EMPTY_APP = """
from textual.app import App
from textual.widgets import Static

class Empty(App):
    def compose(self):
        yield Static("first frame")

Empty().run()
"""


class OnTerminal:
    """A program on a pseudo-terminal whose output is read and thrown away."""

    def __init__(self, children, command, marks):
        ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self._began = time.monotonic()
        self.child = children.start(
            *command, ready=False, env={"TERM": "xterm-256color"}, **streams
        )
        os.close(theirs)
        self.written = 0
        self.seen = {}  # for each mark, the wall and CPU seconds until it was drawn
        self._all_seen = threading.Event()
        self._ours, self._marks = ours, marks
        threading.Thread(target=self._read, daemon=True).start()
        if not self._all_seen.wait(PATIENCE_S):
            sys.exit(f"{command} never drew {marks}")

    def answer_s(self, key, mark):
        """Press a key, and time how long it takes until `mark` is drawn."""
        self._marks, self.seen = [], {}
        self._all_seen.clear()
        self._began, self._marks = time.monotonic(), [mark]
        os.write(self._ours, key.encode())
        if not self._all_seen.wait(PATIENCE_S):
            sys.exit(f"{key} never brought {mark}")
        return self.seen[mark][0]

    def _read(self):
        recent = b""
        with open(self._ours, "rb", buffering=0) as terminal:
            while data := _read_or_nothing(terminal):
                self.written += len(data)
                recent = recent[-32:] + data
                for mark in (marks := self._marks):
                    if mark not in self.seen and mark.encode() in recent:
                        wall_s = time.monotonic() - self._began
                        self.seen[mark] = (wall_s, cpu_seconds(self.child.pid))
                if marks and len(self.seen) == len(marks):
                    self._all_seen.set()


def _read_or_nothing(terminal):
    try:
        return terminal.read(1 << 16)
    except OSError:
        return b""


def cpu_seconds(pid):
    """Of all its threads, by the process's CPU clock: /proc counts only in steps of 10 ms."""
    return time.clock_gettime(~pid << 3 | 2)


def installed(name):
    """A peer from PyPI, in an environment of its own."""
    folder = TOOLS / name
    if not (folder / "bin" / name).exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "-q", name], check=True)
    return folder / "bin" / name


def first_frames():
    """Least wall and CPU seconds to the empty app, to memtop's first frame, and to its figures."""
    runs = []
    with Children() as targets:
        target = start_node(targets, "-e", NODE_TARGET)
        for _ in range(STARTS):
            with Children() as children:
                empty = OnTerminal(children, [sys.executable, "-c", EMPTY_APP], ["first frame"])
            with Children() as children:
                ours = OnTerminal(children, [*MEMTOP, "--pid", target.pid], ["Overview", "native"])
                ours.child.terminate()
                ours.child.wait()
            runs.append([empty.seen["first frame"], ours.seen["Overview"], ours.seen["native"]])
    return [
        [min(figures) for figures in zip(*stage, strict=True)] for stage in zip(*runs, strict=True)
    ]


def start_monitors(children, folder, release, with_memray):
    """Those on a terminal and those without one, by name."""

    def target():
        return start_node(children, "-e", NODE_TARGET).pid

    screens, recorders = {}, {}
    for suffix, memtop in {
        "": MEMTOP,
        **({" of the release": [release]} if release else {}),
    }.items():
        lean = ("--budget", "0", "--pid")
        screens[f"screen{suffix}"] = OnTerminal(children, [*memtop, *lean, target()], ["heapUsed"])
        recorders[f"record{suffix}"] = children.start(
            *memtop, "record", *lean, target(), ready=False
        )
    log = ("--interval", "1", "--log", folder / "psrecord.txt")
    recorders["psrecord"] = children.start(installed("psrecord"), target(), *log, ready=False)
    if btop := shutil.which("btop"):
        (folder / "btop").mkdir()
        (folder / "btop" / "btop.conf").write_text("update_ms = 1000\n")
        in_folder = ("env", f"XDG_CONFIG_HOME={folder}")
        screens["btop"] = OnTerminal(children, [*in_folder, btop, "--utf-force"], ["Total"])
    if with_memray:
        script = folder / "target.py"
        script.write_text(PYTHON_TARGET)
        live = [installed("memray"), "run", "--live", script]
        screens["memray run --live"] = OnTerminal(children, live, ["Heap"])
    return screens, recorders


def steady_rows(seconds, folder, release, with_memray):
    with Children() as children:
        screens, recorders = start_monitors(children, folder, release, with_memray)
        pids = {name: each.child.pid for name, each in screens.items()}
        pids |= {name: child.pid for name, child in recorders.items()}
        screen, began, rows = screens["screen"], time.monotonic(), []
        for window, start_s in WINDOWS_S.items():
            time.sleep(max(began + start_s - time.monotonic(), 0))
            before, written = {name: cpu_seconds(pid) for name, pid in pids.items()}, screen.written
            time.sleep(seconds)
            used = {name: cpu_seconds(pids[name]) - before[name] for name in pids}
            rows += cost_rows(window, {name: 100 * each / seconds for name, each in used.items()})
        status = Path(f"/proc/{screen.child.pid}/status").read_text()
    return [
        *rows,
        ("screen's peak RSS, MiB", int(status.split("VmHWM:")[1].split()[0]) / 1024, 80),
        ("screen's output, KiB/s", (screen.written - written) / seconds / 1024, None),
    ]


def cost_rows(window, costs):
    ratios = [
        ("screen", "screen of the release", 0.5),
        ("record", "record of the release", 0.5),
        ("screen", "memray run --live", 0.25),
        ("screen", "btop", None),
        ("record", "psrecord", None),
    ]
    return [
        *((f"{window}: {name}, % of a core", costs[name], None) for name in sorted(costs)),
        *(
            (f"{window}: {a} / {b}", costs[a] / costs[b], most)
            for a, b, most in ratios
            if b in costs
        ),
    ]


def key_rows():
    """How long a change of tab takes to show, while objects are counted nearly all the time."""
    with Children() as children:
        target = start_node(children, "-e", NODE_TARGET)
        command = [*MEMTOP, "--budget", "100%", "--pid", target.pid]
        screen = OnTerminal(children, command, ["heapUsed"])
        waits = []
        for key, shown in [("2", "RSS by region"), ("1", "counters")] * KEY_PAIRS:
            time.sleep(0.2)
            waits.append(1000 * screen.answer_s(key, shown))
    return [
        ("a key's answer, median ms", statistics.median(waits), None),
        ("a key's answer, longest ms", max(waits), 100),
    ]


def start_rows():
    empty, first, figures = first_frames()
    return [
        ("empty Textual app's first frame, s", empty[0], None),
        ("first frame, s", first[0], None),
        ("first figures, s", figures[0], None),
        ("first frame / empty app, wall", first[0] / empty[0], 2),
        ("first frame / empty app, CPU", first[1] / empty[1], 2),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--release", help="the memtop command of version 0.1.0, to compare with")
    parser.add_argument("--only", choices=("start", "steady", "keys"))
    given = parser.parse_args()
    # An installer does this, and has done it for Textual.
    compileall.compile_dir(ROOT / "memtop", quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = folder
        parts = {
            "start": start_rows,
            "steady": lambda: steady_rows(
                given.seconds, Path(folder), given.release, not given.only
            ),
            "keys": key_rows,
        }
        rows = [row for name, part in parts.items() if given.only in (None, name) for row in part()]
    for name, value, most in [*rows, ("load average", os.getloadavg()[0], None)]:
        goal = "" if most is None else f"  at most {most}: {'ok' if value <= most else 'MISSED'}"
        print(f"{name:52}{value:8.2f}{goal}")
    return any(most is not None and value > most for _, value, most in rows)


if __name__ == "__main__":
    sys.exit(main())
