"""Who holds the blocks of a C program, against what the program did."""

import dataclasses

import numpy as np
import pytest

from memtop.heap import native
from memtop.heap.heap import open_heap
from memtop.heap.work import Work
from memtop.model.errors import Refused
from memtop.ownership.objects import Anchors, Objects
from memtop.ownership.reading import read_graph, take_census
from tests.ownership.programs import SIZE, TAKEN, census_of, program_of, start_holders
from tests.support.children import await_idle
from tests.support.ledger import GLIBCS, MIB
from tests.support.tools import TARGETS, compiled

LOST = "lost blocks"
RECORDS, TABLE = "variable / holders / records", "variable / holders / table"
UNCERTAIN = "other memory /  / uncertain references"


@pytest.mark.parametrize(
    ("way", "root"),
    [
        ("global", RECORDS),
        ("thread-global", RECORDS),
        ("table", TABLE),
        ("interior", TABLE),
        ("tls", "thread /  / thread-local storage"),
        ("thread-tls", "thread /  / thread-local storage"),
        ("stack", "thread /  / thread stacks"),
        ("mapping", "other memory"),
        ("sbrk", "other memory"),
        ("epoll", "other memory /  / registers and the kernel"),
        ("tagged", UNCERTAIN),
        ("last-word", UNCERTAIN),
        ("library", "library global / libc.so.6"),
        ("lose", LOST),
        ("thread-lose", LOST),
    ],
)
def test_blocks_go_to_what_holds_them(children, way, root):
    census = census_of(start_holders(children, f"{way} 2000 {SIZE}"))
    held = sum(size for name, size in census.root_bytes.items() if name.startswith(root))
    assert held == pytest.approx(2000 * TAKEN, rel=0.1 if way == "library" else 0.01)
    assert census.lost_bytes == (held if root == LOST else 0)


@pytest.mark.parametrize("glibc", GLIBCS)
def test_cached_and_mapped_blocks_on_every_glibc(children, glibc):
    uses = ("thread-free 30 0", "free 500 40", "free 30 500", "table 3 1000000", "lose 4 2000000")
    child = start_holders(children, *uses, glibc=glibc)
    await_idle(child.pid)
    census = census_of(child)
    assert census.lost_bytes == pytest.approx(8_000_000, rel=0.003)
    (held,) = (size for name, size in census.root_bytes.items() if name.endswith("holders / table"))
    assert held == pytest.approx(3_000_000, rel=0.005)
    # The thread's cache alone has 240 kB.
    assert census.native_bytes - census.lost_bytes - held < 20_000


def test_a_stale_pointer_does_not_make_a_huge_block_of_other_blocks(children):
    census = census_of(start_holders(children, f"stale 40000 {SIZE}"))
    assert census.native_bytes == pytest.approx(40000 * TAKEN, rel=0.01)


def test_untouched_pages_stay_untouched(children):
    child = start_holders(children, f"untouched 1 {200 * MIB}", "stack 10 100")
    await_idle(child.pid)
    image = program_of(child).image

    def present_pages():
        anonymous = (each for each in image.mappings() if not each.inode and each.start < 1 << 47)
        return sum(image.resident_pages(*each[:2]).count(1) for each in anonymous)

    before = present_pages()
    assert census_of(child).root_bytes[TABLE] < 5 * MIB
    assert present_pages() == before


def test_a_chain_behind_a_rebound_variable_is_not_lost(children):
    child = start_holders(children, "global 30000 40", f"rebind 3000 {SIZE}", "churn 0 0")
    for _ in range(5):
        assert (census_of(child).lost_bytes or 0) < 100 * TAKEN


def test_a_holder_that_changes_during_the_walk_is_read_again(children):
    child = start_holders(children, f"table 2000 {SIZE}")
    reports = []

    def move_the_table(*_):
        reports.append(child.ask("table 40000 24") if len(reports) == moment else None)

    for moment in range(2, 9):  # noqa: B007 - the callback reads it
        reports.clear()
        assert not take_census(program_of(child), Objects(), Work(move_the_table)).lost_bytes


def test_nothing_is_lost_where_pages_cannot_be_seen(children):
    program = program_of(start_holders(children, f"lose 2000 {SIZE}"))
    program.image.knows_pages = False
    census = take_census(program, Objects(), Work())
    assert census.lost_bytes is None
    assert census.root_bytes["untraced blocks"] == pytest.approx(2000 * TAKEN, rel=0.01)


def test_too_little_room_is_refused(children):
    program = program_of(start_holders(children, "table 400000 24"))
    with pytest.raises(Refused, match="room for"):
        read_graph(program, Objects(), Work(room_bytes=20 * MIB))
    assert take_census(program, Objects(), Work(room_bytes=30 * MIB)).native_bytes > 12_000_000


def test_a_language_comes_before_globals(children):
    child = start_holders(children, f"global 2000 {SIZE}")
    program = program_of(child)
    heap = next(each for each in program.image.mappings() if each.path == "[heap]")
    words = np.frombuffer(program.image.read_sparse(heap.start, heap.end - heap.start), np.uint64)
    last_link = words[(words > heap.start) & (words < heap.end)][-1:]

    class Wrappers(Objects):
        language = "other"

        def anchors(self):
            return Anchors(np.array([7]), last_link, np.empty(0))

    census = census_of(child, Wrappers())
    assert census.anchor_holders.tolist() == [7]
    assert census.anchor_bytes.tolist() == [1999 * TAKEN]
    assert census.root_bytes["library global / holders / records"] == TAKEN


@pytest.mark.parametrize(
    "flags",
    [("-g",), *(pytest.param(each, marks=pytest.mark.long) for each in (("-fno-rtti",), ("-s",)))],
)
def test_the_file_names_classes_and_declarations(children, tmp_path, flags):
    child = children.start(compiled("ownership/sessions.cc", *flags))
    child.ask(500)
    read_graph(program_of(child), Objects(), Work()).write(tmp_path / "graph")
    heap = open_heap(tmp_path / "graph")
    counts = np.bincount(heap.kinds.node_kind).tolist()
    classes = {native.block_class(k): n for k, n in zip(heap.kinds.all, counts, strict=True)}
    assert (classes["shop::Session"], classes["shop::Order"]) == (500, 500)
    if "-g" in flags:
        root = next(each for each in native.native_roots(heap.graph) if "sessions" in each.symbol)
        assert root.name == "shop::sessions"
        assert int(heap.sizes.retained[root.node]) == pytest.approx(500 * (64 + 48 + 320), rel=0.01)
        location = heap.graph.source_location(root.node)
        assert heap.graph.strings[location.script_id] == str(TARGETS / "ownership/sessions.cc")
        assert location.line + 1 == 17


def test_a_file_out_of_reach_still_has_globals(children):
    def refuse(mapping):
        raise FileNotFoundError(mapping.path)

    child = start_holders(children, f"global 2000 {SIZE}")
    program = dataclasses.replace(program_of(child), open_file=refuse)
    census = take_census(program, Objects(), Work())
    assert census.lost_bytes == 0
    assert census.native_bytes == pytest.approx(2000 * TAKEN, rel=0.01)
