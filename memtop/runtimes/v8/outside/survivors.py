"""The size of the old generation as the last major collection left it.

V8 keeps that figure, but no accessor gives it, and nothing marks its place. It is known by its
behaviour: it changes at major collections and at no other time, and the old generation only
grows from it. Of the words that behave so, the largest is taken. Should that be some other word,
it lies between the true figure and the present size, which is the best that could be said anyway.
"""

from collections.abc import Sequence

from memtop.runtimes.v8.outside.isolates import Isolate
from memtop.runtimes.v8.outside.layout import Collections
from memtop.runtimes.v8.outside.words import read_words

_HEAP_WORDS = 400
# From Node 26 it has moved out of the heap, with the limits, and follows them closely.
_LIMITS_WORDS = 16
# Sweeping finds the ends that were cut off arrays, so the size can fall a little afterwards.
_MOST_SHRINKAGE = 1.02
_RULED_OUT = 1.25
# Node's own modules take more than this.
_SMALLEST_BYTES = 1 << 20


class Survivors:
    def __init__(self, isolate: Isolate, old_limit_address: int | None) -> None:
        self._isolate = isolate
        self._place = isolate.heap, _HEAP_WORDS
        if old_limit_address and not 0 <= old_limit_address - isolate.heap < 8 * _HEAP_WORDS:
            self._place = old_limit_address, _LIMITS_WORDS
        self._previous: tuple[int, Sequence[int]] | None = None
        self._moved: set[int] = set()
        self._ruled_out: set[int] = set()

    def update(self, collections: Collections, old_used: int) -> int | None:
        """Call it just after a reading, with its figures. None until a major collection is seen."""
        words = read_words(self._isolate.v8.memory, *self._place)
        now = self._isolate.collections()
        # The start of a major collection passes for a minor one, so none at all may have begun.
        if now != collections or not any(words):
            return None
        if self._previous and self._previous[1] != words:
            major, before = self._previous
            changed = {at for at, word in enumerate(words) if word != before[at]}
            (self._ruled_out if major == now.major else self._moved).update(changed)
        self._previous = now.major, words
        self._ruled_out.update(at for at in self._moved if words[at] > _RULED_OUT * old_used)
        places = self._moved - self._ruled_out
        # Just before it lies the sum of all that was ever allocated, which behaves alike at first.
        sums = {
            at for at in places if at + 1 in places and words[at] / 2 < words[at + 1] < words[at]
        }
        sizes = (words[at] for at in places - sums)
        size = max((each for each in sizes if each <= _MOST_SHRINKAGE * old_used), default=0)
        return min(size, old_used) if size >= _SMALLEST_BYTES else None
