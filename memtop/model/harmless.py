"""Which words of a command line or a source file are harmless. Any other may be a secret."""

import re
from collections.abc import Callable

from memtop.model.text import MASK, mask_assigned_secrets, mask_secrets

HIDDEN_KEY = "[key]"

# Whether a path names a file for the process in question.
Exists = Callable[[str], bool]

_LITERAL = re.compile(r"""(["'`])((?:\\.|(?!\1)[^\\])*+)(\1|$)""")
_COMMON_WORDS = frozenset(
    """
    all api app application async auto background beat build cache check checkpointer child ci
    classpath client cluster compose conf config consumer content cp cron daemon debug default dev
    development disable down enable error eventlet exec false fork forkserver gevent god gthread
    health help http https idle index info inline install jar java job jobs json launcher listen
    loader local log logger main manager master metrics migrate module name no node none off on
    port prefork preview primary process prod production proxy python queue ready reload renderer
    restart run runserver scheduler serve server service solo spawn staging start status stdio stop
    sync task test text threads trace true up utility verbose version warn warning watch web worker
    workers writer yaml yes delete get head patch post put buffers fragmentation healthy heap native
    """.split()  # noqa: SIM905
)
# An option that ends in one of these takes a number of any size.
_QUANTITY = re.compile(
    r"(^|[^a-z]|(?-i:(?<=[a-z])(?=[A-Z])))"
    r"(port|size|timeout|limit|memory|mem|bytes|[kmg]i?b|ms|seconds|interval|delay|count|requests"
    r"|jitter|connections|concurrency|workers|threads|backlog|rate|repeat|rounds|pid|length"
    r"|maxmemory|maxconn|maxclients)$"
    r"|(^|[^a-z])(max|min|maximum|minimum|inspect)(?-i:(?![a-z]))",
    re.IGNORECASE,
)
# These options always mask their value: `--password test` and `--cvv 123` only look harmless.
_CONFIDENTIAL = re.compile(
    r"pass|pw|secret|token(?!s)|key|auth|credential|cookie|salt|seed|cv[cv]"
    r"|(?<![a-z])(pin|otp|code)(?![a-z])|(?-i:Pin|Code)$",
    re.IGNORECASE,
)
_WORD = re.compile(
    r"(?:[A-Za-z][a-z]{0,15}(?:[A-Z][a-z]{1,15}){0,5}|[A-Z]{1,16})?(?:\d{1,4}[a-z]?)?"
)
_NUMBER = re.compile(r"-?(\d+)(\.\d{1,3})?(%|[kmgt]i?b?|b|ms|s|h|d)?", re.IGNORECASE)
_VERSION = re.compile(r"v?\d{1,3}(\.\d{1,3}){1,2}")
_OWN_HOST = r"localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\]"
_ADDRESS = re.compile(rf"({_OWN_HOST}|\d{{1,3}}(\.\d{{1,3}}){{3}}|\*|(?=:))(:\d{{1,5}})?")
_URL = re.compile(rf"([a-z][a-z0-9+]{{1,20}}://|(?=(?:{_OWN_HOST})(?::\d+)?[/?]))(.*)", re.DOTALL)
_ROUTE = re.compile(r"(([a-z]{1,12}|v?\d{1,3})([/.-]|$))*")
_PATH = re.compile(r"[\w@~+./\[\]-]+")
_SCRIPT = re.compile(r".*\.([cm]?[jt]sx?|py[cz]?|sh|rb|pl|php|jar|lua)")
_USUAL_PATH = re.compile(
    r"(\.{1,2}|/(app|bin|data|dev|etc|home|mnt|opt|root|run|srv|tmp|usr|var))/.*"
    r"|.*\.(json|ya?ml|toml|ini|cfg|conf|env|txt|log|csv|db|sock|pid|xml|html)"
)
_LARGEST_PORT = 65535


def is_wordlike(text: str) -> bool:
    """Whether the word looks like a name. Some passwords do, so callers check its position."""
    return len(text) <= 200 and all(map(_WORD.fullmatch, re.split(r"[-_./:@]", text)))


def mask_literals(code: str) -> str:
    """For a line of source: masks within its strings, and leaves the code as it is."""
    masked = _LITERAL.sub(lambda found: f"{found[1]}{only_words(found[2])}{found[3]}", code)
    return mask_assigned_secrets(masked)


def only_words(text: str) -> str:
    """For a string in the source: hides what is not plain words, such as addresses and tokens."""

    def masked(found: re.Match[str]) -> str:
        return found[0] if is_wordlike(found[0]) and "@" not in found[0][1:] else MASK

    return re.sub(r"[A-Za-z0-9_@.-]+", masked, mask_secrets(text))


def is_plain_name(text: str) -> bool:
    """Whether the text is a handwritten identifier. Generated identifiers have many digits."""
    digits = re.findall(r"\d+", text)
    is_identifier = text.replace("$", "_").isidentifier()
    return is_identifier and len(digits) <= 2 and all(len(run) <= 4 for run in digits)


def without_url_secrets(text: str) -> str:
    """Remove a URL's password and query. The path stays, as it names a script or a page."""
    if text.startswith("data:"):
        return f"data:{MASK}"
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"(?<=[\w/])\?[^\s)]+?(?=(:\d+)?(\s|\)|$))|(?<=js)#[^\s):]+", "", text)


def is_common_word(word: str) -> bool:
    return word.lower() in _COMMON_WORDS


def is_path(word: str) -> bool:
    return _PATH.fullmatch(word) is not None


def is_script(word: str) -> bool:
    return is_path(word) and _SCRIPT.fullmatch(word) is not None


def is_confidential(option: str) -> bool:
    return _CONFIDENTIAL.search(option) is not None


def masked_value(word: str, option: str, exists: Exists | None) -> str:
    """`option` is the name that the word follows, if any.

    Without `exists`, as for a log from another machine, a path is known by its spelling.
    """
    if not word:
        return word
    is_file = exists(word) if exists else _is_spelled_as_a_path(word)
    if is_confidential(option):
        return word if is_file and "/" in word else MASK
    if is_file or is_common_word(word) or _ADDRESS.fullmatch(word) or _is_small(word, option):
        return word
    return masked_url(word) or MASK


def masked_url(word: str) -> str | None:
    """The scheme, host and port. A path can be the secret, as in a webhook, unless it is local."""
    if not (url := _URL.fullmatch(word)):
        return None
    user, at, rest = url[2].rpartition("@")
    place, *query = re.split(r"[?#]", rest, maxsplit=1)
    host, slash, path = place.partition("/")
    is_named = re.fullmatch(r"[a-z0-9.-]*(:\d{1,5})?", host) and is_wordlike(host.split(":")[0])
    if re.search(r"[/?#]", user) or not (is_named or _ADDRESS.fullmatch(host)):
        return url[1] + MASK
    shown = url[1] + (MASK + at if at else "") + host
    is_route = re.fullmatch(rf"({_OWN_HOST})(:\d+)?", host) and _ROUTE.fullmatch(path)
    shown += slash + (path if is_route or not path else MASK)
    return f"{shown}?{MASK}" if query else shown


def _is_spelled_as_a_path(word: str) -> bool:
    is_usual = is_script(word) or (is_path(word) and _USUAL_PATH.fullmatch(word))
    return word == "." or bool(is_usual and is_wordlike(word))


def _is_small(word: str, option: str) -> bool:
    """Four digits after an unknown option may be a PIN."""
    number = _NUMBER.fullmatch(word)
    if not number:
        return _VERSION.fullmatch(word) is not None
    digits = number[1]
    if len(digits) <= 3 or (len(digits) <= 12 and _QUANTITY.search(option)):
        return True
    return len(digits) <= 5 and (bool(number[3]) or (not option and int(digits) <= _LARGEST_PORT))
