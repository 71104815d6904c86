"""A real terminal: a private tmux server with one pane."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.children import PATIENCE_S, wait_until
from tests.support.tools import ROOT, program

ENDING_S = 10
# As the header has it. Without the spaces it would also match the hint "--agent on".
AGENT_IS_ON = "  agent on"
_SETTINGS = """
set -g status off
set -g remain-on-exit on
set -g escape-time 0
set -g default-terminal screen-256color
"""


class Terminal:
    def __init__(self, *command, size=(80, 24), env=None, cwd=ROOT):
        self._folder = tempfile.TemporaryDirectory(prefix="memtop-tmux-")
        settings = Path(self._folder.name, "settings")
        settings.write_text(_SETTINGS)
        self._tmux = [program("tmux"), "-u", "-S", f"{self._folder.name}/socket", "-f", settings]
        inherited = {k: v for k, v in os.environ.items() if k not in ("NO_COLOR", "TMUX")}
        self._env = {**inherited, "LANG": "C.UTF-8", **(env or {})}
        line = f"exec {shlex.join(map(str, command))}"
        self.tmux("new-session", "-d", "-x", size[0], "-y", size[1], "-c", cwd, line)
        self._has_server = True
        self.pid = int(self.ask("pane_pid"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # memtop outlives its terminal on purpose, so it is told to end first.
        if self._has_server and self.ask("pane_dead") == "0":
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)
            self._await_end(ENDING_S)
        self.hang_up()
        self._folder.cleanup()

    def tmux(self, *arguments, check=True):
        command = [*self._tmux, *map(str, arguments)]
        done = subprocess.run(
            command, capture_output=True, env=self._env, check=check, timeout=PATIENCE_S
        )
        return done.stdout.decode(errors="replace")

    def ask(self, variable):
        return self.tmux("display-message", "-p", f"#{{{variable}}}").strip()

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def text(self):
        return self.tmux("capture-pane", "-p")

    def printed(self):
        """With what has scrolled away, and long lines whole."""
        return self.tmux("capture-pane", "-p", "-J", "-S", "-")

    def coloured_text(self):
        return self.tmux("capture-pane", "-p", "-e", "-N")

    def wait_for(self, *wanted, timeout=60):
        """Wait until the screen holds all of `wanted`, and return it."""

        return self._wait(lambda text: all(part in text for part in wanted), wanted, timeout)

    def wait_for_any(self, *wanted, timeout=60):
        return self._wait(lambda text: any(part in text for part in wanted), wanted, timeout)

    def wait_until_gone(self, part, timeout=60):
        return self._wait(lambda text: part not in text, f"{part} to go", timeout)

    def _wait(self, holds, what, timeout):
        try:
            return wait_until(lambda: holds(text := self.text()) and text, what, timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.text()}") from None

    def exit_code(self):
        server = int(self.ask("pid"))

        def status():
            # tmux can lose a SIGCHLD that comes while it closes a pane, and then reaps nothing.
            os.kill(server, signal.SIGCHLD)
            return self.ask("pane_dead_status")

        return int(wait_until(status, "the program to end"))

    def _await_end(self, timeout):
        try:
            wait_until(lambda: self.ask("pane_dead") == "1", timeout=timeout)
        except AssertionError:
            os.killpg(self.pid, signal.SIGKILL)

    def hang_up(self):
        self._has_server = False
        self.tmux("kill-server", check=False)
