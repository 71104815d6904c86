"""Makes text from a target or a file safe to show and to store."""

import re
import shlex
from collections.abc import Iterable

MASK = "***"

# Control characters, lone surrogates, line separators and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SECRET_NAME = (
    r"[\w.-]{0,64}?(?:pass(?:word|wd|phrase)?|pwd|secret|token|key|auth(?:orization)?"
    r"|credentials?|cookie|dsn)(?:[_.-][\w.-]{0,64})?"
)
_SECRET_WITHIN = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(\b(?:Bearer|Basic)\s+)[^\s\"']+",
        r"(://)[^/\s]+(?=@)",
        r"((?<=[\w/])\?)(?=[\w.-]+=)[^\s\"']+",
        rf"((?<![\w.-]){_SECRET_NAME}[\"']?(?:=|:(?!//))\s?)(?:\"[^\"]*\"|'[^']*'|[^\s&;]+)",
        rf"((?<!\S)--?{_SECRET_NAME}\s+)[^\s-]\S*",
        r"(?-i:()\b(?:sk-|gh[pousr]_|github_pat_|xox[abprs]-|AKIA|eyJ)[\w.-]{16,})",
    )
]
_SECRET_LITERAL = re.compile(
    rf"""((?<![\w.-]){_SECRET_NAME}["']?\]?\s*[:=]\s*[rbf]?)(["'`]).+?(?:\2|$)""", re.IGNORECASE
)


def printable(text: str, limit: int | None = None) -> str:
    """Return `text` on one line, with whatever a terminal would obey written as an escape."""
    shown = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
    return shown if limit is None or len(shown) <= limit else shown[: limit - 1] + "…"


def mask_secrets(text: str) -> str:
    """For free text that is shown on request or on failure. For command lines, see `commands`.

    Hides values that follow a secret's name, a URL's user and query, and well-known token forms.
    """
    for pattern in _SECRET_WITHIN:
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def mask_assigned_secrets(code: str) -> str:
    """For a line of source: hides each string that is assigned to a secret's name."""
    return _SECRET_LITERAL.sub(rf"\1\2{MASK}\2", code)


def shell_line(*arguments: object) -> str:
    """A command that the user can paste."""
    return " ".join(_shell_word(str(argument)) for argument in arguments)


def _shell_word(text: str) -> str:
    if not _UNPRINTABLE.search(text):
        return shlex.quote(text)
    # With no quote left inside, the word stays one word in a shell that lacks $'...' too.
    return "$'" + re.sub(rf"['\\]|{_UNPRINTABLE.pattern}", _shell_escape, text) + "'"


def _shell_escape(match: re.Match[str]) -> str:
    if match[0] == "\n":
        return r"\n"
    stands_for_a_byte = "\udc80" <= match[0] <= "\udcff"
    encoded = match[0].encode(errors="surrogateescape" if stands_for_a_byte else "surrogatepass")
    return "".join(f"\\{byte:03o}" for byte in encoded)


def listed(phrases: Iterable[str]) -> str:
    """Joins the phrases that are not empty, as in "a, b and c"."""
    *others, last = [phrase for phrase in phrases if phrase] or [""]
    return f"{', '.join(others)} and {last}" if others else last
