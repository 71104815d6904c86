"""The unit and meaning of each counter that is not particular to one runtime.

A runtime declares its own counters in its folder, and `runtimes.figures` joins the two.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Final


class Unit(StrEnum):
    BYTES = "bytes"
    COUNT = "count"
    SECONDS = "seconds"
    FLAG = "flag"


@dataclass(frozen=True, slots=True)
class Figure:
    unit: Unit
    meaning: str
    # Only ever rises, so its change is what matters.
    cumulative: bool = False


def _size(meaning: str) -> Figure:
    return Figure(Unit.BYTES, meaning)


def _count(meaning: str) -> Figure:
    return Figure(Unit.COUNT, meaning)


def _total(unit: Unit, meaning: str) -> Figure:
    return Figure(unit, meaning, cumulative=True)


PROCESS: Final = {
    "rss": _size("resident memory, as the kernel counts it"),
    "swap": _size("the process's memory that is swapped out"),
    "rss_anon": _size("resident memory that no file backs"),
    "rss_peak": _size("the highest RSS since the process started"),
    "data_size": _size("private writable memory that is mapped, touched or not"),
    "address_space": _size("all that is mapped, touched or not; read while it has a limit"),
    "pss": _size("RSS with each shared page divided among its users"),
    "private": _size("resident pages that no other process maps"),
    "shared_after_fork": _size("anonymous pages still shared with a parent or child"),
    "huge_pages": _size("resident memory in transparent huge pages"),
    "mappings": _count("memory mappings"),
    "threads": _count("threads"),
    "descriptors": _count("open file descriptors"),
    "cpu_seconds": _total(Unit.SECONDS, "CPU time used"),
    "io_read": _total(Unit.BYTES, "bytes read by system calls"),
    "io_written": _total(Unit.BYTES, "bytes written by system calls"),
}
# A sample has these counters only while they are not zero.
SWAPPED: Final = {
    f"swapped_{region}": _size(f"swapped-out memory that belongs to {region}")
    for region in ("heap", "native", "wasm", "stacks", "files", "shared", "other")
}
# The ledger, the diagnosis and the importers compute with these, whichever runtime gives them.
HEAP: Final = {
    "heap_used": _size("live and not yet collected objects"),
    "heap_total": _size("memory that the runtime holds for objects"),
    "heap_limit": _size("the limit on the old and young generations together"),
    "old_generation_limit": _size("the limit on the old generation, such as --max-old-space-size"),
    "old_generation_used": _size("what counts against the old generation's limit"),
    "heap_survived": _size("what the last collection of any kind left, some of it dead"),
    "heap_young_free": _size("the part of the heap's free space that is the young generation"),
    "heap_young_size": _size("resident bytes of the young generation"),
    "heap_young_used": _size("objects in the young generation"),
    "external": _size("memory outside the heap that its objects own"),
    "array_buffers": _size("ArrayBuffer, SharedArrayBuffer and Buffer data (arrayBuffers)"),
    "workers": _count("worker threads"),
    "worker_heap_used": _size("heapUsed of all workers"),
    "worker_heap_total": _size("heapTotal of all workers"),
    "worker_external": _size("external of all workers"),
    "worker_array_buffers": _size("arrayBuffers of all workers"),
}
# From a census, and carried over until the next one.
LIVE: Final = {
    "live_heap": _size("objects that the program can still reach, over all threads"),
    "live_buffers": _size("the data of the buffers that it can still reach, resident or not"),
    "live_native": _size("the allocator's other blocks in use, when those were counted"),
    "lost_bytes": _size("the allocator's blocks that nothing refers to"),
    "bounded_bytes": _size("live bytes in holders that have a limit, or have dropped entries"),
    "census_seconds": Figure(Unit.SECONDS, "how long the last count of live bytes took"),
}
COLLECTIONS: Final = {
    "gc_major_count": _total(Unit.COUNT, "major collections"),
    "gc_minor_count": _total(Unit.COUNT, "minor collections"),
    "gc_pause_seconds": _total(Unit.SECONDS, "time paused for the collections that the agent saw"),
}
MALLOC: Final = {
    "arenas": _count("glibc malloc arenas"),
    "arena_bytes": _size("memory that glibc's arenas have taken from the kernel"),
    "arena_max": _count("the limit on arenas; 0 is glibc's default of eight per core"),
    "mmapped_blocks": _count("blocks large enough to have a mapping of their own"),
    "mmapped_bytes": _size("the size of those blocks"),
    "mmap_threshold": _size("requests from this size up get a mapping of their own"),
    "trim_threshold": _size("free memory that the top of an arena keeps before it shrinks"),
    "dynamic_threshold": Figure(Unit.FLAG, "both thresholds rise as large blocks are freed"),
    "malloc_in_use": _size("blocks in use, resident or not, mmapped ones included"),
    "malloc_free": _size("free blocks in the arenas, resident or not"),
    "malloc_trimmable": _size("what malloc_trim would give back to the kernel"),
}
# Present only in a process that has the allocator.
RETAINED: Final = {
    "jemalloc_fragmented": _size("free and resident, in jemalloc's slabs that have a live block"),
    "jemalloc_dirty": _size("jemalloc's empty pages that are still resident"),
    "mimalloc_fragmented": _size("free and resident, in mimalloc's pages that have a live block"),
    "mimalloc_dirty": _size("mimalloc's empty pages that are still resident"),
}
SLABS: Final = RETAINED | {
    "large_block_bytes": _size("the pages of jemalloc's and mimalloc's blocks from 128 KiB up"),
}
LIMITS: Final = {
    "cgroup_max": _size("the tightest hard limit of the cgroup and its ancestors"),
    "cgroup_high": _size("the tightest limit at which the cgroup is throttled"),
    "cgroup_current": _size("all memory charged to the cgroup"),
    "cgroup_working_set": _size("that less inactive page cache, as Kubernetes counts it"),
    "cgroup_anon": _size("anonymous memory of every process in the cgroup"),
    "page_cache": _size("file pages charged to the cgroup"),
    "cgroup_kernel": _size("kernel memory charged to the cgroup"),
    "cgroup_sockets": _size("socket buffers charged to the cgroup"),
    "cgroup_swap": _size("swap used by the cgroup"),
    "cgroup_max_headroom": _size("room below the hard limit once the caches are reclaimed"),
    "cgroup_high_headroom": _size("room below the throttle once the caches are reclaimed"),
    "cgroup_high_events": _total(Unit.COUNT, "times that the cgroup was throttled"),
    "cgroup_max_events": _total(Unit.COUNT, "times that the cgroup hit its limit and reclaimed"),
    "cgroup_oom_kills": _total(Unit.COUNT, "processes of the cgroup killed for lack of memory"),
    "pressure_seconds": _total(Unit.SECONDS, "time that the cgroup spent waiting for memory"),
    "address_space_limit": _size("the process's limit on all that it maps (ulimit -v)"),
    "data_size_limit": _size("the process's limit on data_size (ulimit -d)"),
    "supervisor_limit": _size("the RSS at which the process's supervisor restarts it"),
    "host_total": _size("the machine's memory"),
    "host_available": _size("what the machine can still give without swapping"),
    "swap_available": _size("swap that the process could still use"),
    "store": _size("databases that the process has open, and watched paths"),
    "log_files": _size("other files that the process holds open for writing"),
    "disk_total": _size("the size of the disk that holds that data"),
    "disk_available": _size("free space on that disk"),
}
FIGURES: Final = PROCESS | SWAPPED | HEAP | LIVE | COLLECTIONS | MALLOC | SLABS | LIMITS
