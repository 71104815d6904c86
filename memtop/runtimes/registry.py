"""The runtimes that memtop knows, and which of them a process runs."""

import functools
import importlib
from typing import TYPE_CHECKING

from memtop.model.errors import AccessDenied, TargetError
from memtop.probes.probe import InspectorProbe, Probe
from memtop.probes.runtime import Runtime
from memtop.probes.runtime_code import RuntimeCode
from memtop.process.linux.process import Process
from memtop.runtimes.plain import PlainRuntime

if TYPE_CHECKING:
    import psutil

    from memtop.heap.language import Language

# Each module has a `RUNTIME`, or several `RUNTIMES`.
# The first that recognises a process is its runtime.
MODULES = [
    "memtop.runtimes.node.runtime",
    "memtop.runtimes.cpython.runtime",
    "memtop.runtimes.go.runtime",
    "memtop.runtimes.jvm.runtime",
    "memtop.runtimes.deno.runtime",
    "memtop.runtimes.bun.runtime",
    "memtop.runtimes.opaque.runtime",
]
_PLAIN = PlainRuntime()

_names_by_executable: dict[tuple[int, int, int], str] = {}


def runtimes() -> list[Runtime]:
    return _load(*MODULES)


@functools.cache
def _load(*names: str) -> list[Runtime]:
    modules = map(importlib.import_module, names)
    return [each for one in modules for each in getattr(one, "RUNTIMES", None) or [one.RUNTIME]]


def language_for(name: str) -> type["Language"]:
    """`name` is the language in a graph's header. An unknown one gets the defaults."""
    matching = (each for each in runtimes() if each.graph_language == name)
    return next(matching, _PLAIN).language()


def detect_probe(process: Process) -> Probe:
    """Never cached: just after exec, the library that holds the runtime may not be loaded yet."""
    return recognise(process).probe(process)


def detect_portable_probe(process: "psutil.Process") -> Probe | None:
    """For a system without /proc."""
    return next(filter(None, (runtime.portable_probe(process) for runtime in runtimes())), None)


def inspector_probe(address: str, page_filter: str) -> InspectorProbe:
    return next(filter(None, (each.inspector_probe(address, page_filter) for each in runtimes())))


def runtime_code() -> RuntimeCode:
    return RuntimeCode.any_of(runtime.code for runtime in runtimes())


def is_helper(process: Process) -> bool:
    """Whether an agent forked this process from a target, whose command line it still has."""
    try:
        return any(runtime.is_helper(process) for runtime in runtimes())
    except TargetError:
        return False


def runtime_name(process: Process) -> str:
    """Cheap enough to ask of every process on the machine."""
    try:
        executable = process.file_status("exe")
    except (AccessDenied, OSError):
        return _PLAIN.name
    key = (executable.st_dev, executable.st_ino, executable.st_mtime_ns)
    if key not in _names_by_executable:
        _names_by_executable[key] = recognise(process).name
    return _names_by_executable[key]


def recognise(process: Process) -> Runtime:
    try:
        return next(runtime for runtime in (*runtimes(), _PLAIN) if runtime.recognises(process))
    except (AccessDenied, OSError):
        return _PLAIN
