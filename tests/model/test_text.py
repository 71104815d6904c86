import os
import subprocess

import pytest

from memtop.model.text import masked_command, printable, shell_line


def test_terminal_escapes_are_spelled_out():
    assert printable("a\x1b[31m\n\x9b\u202e\ud800é") == r"a\x1b[31m\n\x9b\u202e\ud800é"


@pytest.mark.parametrize(
    "arguments",
    [
        ["app", "--password", "hunter2"],
        ["app", "--db-password=x hunter2"],
        ["app", "API_KEY=hunter2"],
        ["app", "postgres://me:hunter2@db/x"],
        ["app", "https://host/?access_token=hunter2&b=1"],
        ["curl", "-H", "Authorization: Bearer hunter2"],
        ["sh", "-c", "run --token hunter2 --port 80"],
        ["app", '{"secret": "hunter2"}'],
        ["app", "ghp_hunter2hunter2hunter2"],
    ],
)
def test_secrets_are_masked(arguments):
    assert "hunter2" not in masked_command(arguments)


def test_ordinary_arguments_are_kept():
    arguments = ["node", "--max-old-space-size=512", "auth/server.js", "--port", "80", "keys.txt"]
    assert masked_command(arguments) == " ".join(arguments)


@pytest.mark.parametrize(
    "argument",
    ["a b", "it's", "one\ntwo", "\x1b[2J\t7", "\\n\n'; echo $0 '", "é\u202e", "\udcff", ""],
)
def test_a_pasted_command_gets_the_same_arguments(argument):
    line = shell_line("printf", "<%s>", argument)
    assert line.isprintable()
    assert subprocess.check_output(["bash", "-c", line]) == os.fsencode(f"<{argument}>")
