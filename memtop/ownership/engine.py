"""The calls and structures of engine.c."""

import ctypes
from collections.abc import Iterable, Sequence
from ctypes import c_int, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np

from memtop.allocators.visitor import Visitor, address_of
from memtop.heap.kernels import Column, Kernels
from memtop.native.loader import load
from memtop.process.image import ProcessImage

MOST_SOURCES = 16
ClassCallback = ctypes.CFUNCTYPE(c_uint32, c_uint64)

_SOURCE = Path(__file__).with_name("engine.c")
# Each function's result, and its arguments after the engine, in the letters of `Kernels`.
_FUNCTIONS: Final = {
    "free_engine": (None, ""),
    "totals": (None, "p"),
    "text": (c_uint32, "pQ"),
    "set_decoder": (None, "p"),
    "set_naming": (None, "IppQ"),
    "begin_listing": (None, ""),
    "source": (c_void_p, "I"),
    "describe_source": (None, "IQBpQ"),
    "end_listing": (None, "pQpQ"),
    "leave_out": (None, "pQ"),
    "add_root": (c_uint32, "II"),
    "root_bytes": (c_uint64, "I"),
    "locate_root": (None, "III"),
    "attach": (None, "IIII"),
    "enter_root": (None, "I"),
    "scan_roots": (None, "pQ"),
    "add_anchors": (None, "ppQIp"),
    "reserve": (None, "Q"),
    "start_at": (None, "QIIB"),
    "node_at": (c_uint32, "Q"),
    "next_pointer": (c_uint64, "QQ"),
    "follow": (c_int, ""),
    "follow_level": (c_int, ""),
    "survey_fields": (None, "I"),
    "resume_deferred": (c_int, ""),
    "resume_stale": (c_int, ""),
    "find_changes": (c_uint64, "Q"),
    "begin_mending": (None, ""),
    "mend": (c_int, ""),
    "unreached": (c_uint64, "IBI"),
    "finish": (None, ""),
    "export": (c_uint64, "ppp"),
    "export_texts": (None, "pp"),
    "export_weights": (None, "ppp"),
}
_call = Kernels(
    _SOURCE.parent,
    {
        "new_engine": (_SOURCE.stem, c_void_p, "pQB"),
        **{name: (_SOURCE.stem, each[0], f"p{each[1]}") for name, each in _FUNCTIONS.items()},
    },
).call


class Unreached(IntEnum):
    """Blocks that nothing has reached. The old ones have been in every listing."""

    OLD = 0
    OLD_AND_DOUBTED = 1
    OLD_AND_OWN = 2
    OLD_AND_ADOPTED = 3
    NEW = 4


class Totals(NamedTuple):
    used_bytes: int
    is_exhausted: int
    swapped_bytes: int
    language_bytes: int
    buffer_bytes: int
    native_bytes: int
    nodes: int
    edges: int  # at most
    texts: int
    text_bytes: int


class Engine:
    """One walk of one image. `close` frees it."""

    def __init__(self, image: ProcessImage, limit_bytes: int, *, is_census: bool) -> None:
        self.is_census = is_census
        self._image = image.as_struct()
        self._pointer = _call("new_engine", self._image, limit_bytes, is_census)
        if not self._pointer:
            raise MemoryError

    def call(self, name: str, *arguments: Any) -> int:
        return _call(name, self._pointer, *arguments)

    def close(self) -> None:
        self.call("free_engine")

    def totals(self) -> Totals:
        words = np.zeros(len(Totals._fields), np.uint64)
        self.call("totals", words)
        return Totals(*words.tolist())

    def text(self, text: str) -> int:
        encoded = text.encode(errors="replace")
        return self.call("text", encoded, len(encoded))

    def visitor(self, source: int) -> Visitor:
        return Visitor(address_of(load(_SOURCE), "heap_visit"), self.call("source", source))


def span_table(rows: Iterable[Sequence[int]]) -> Column:
    """An array of `struct span`."""
    return np.array(list(rows), np.uint64).reshape(-1, 3)
