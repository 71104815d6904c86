"""Real leaking programs, built with -O2 and no frame pointers."""

import errno
import json
import os
import re
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from memtop.blame.result import LEAST_SAMPLES
from memtop.process.linux import perf
from tests.support import blame as targets
from tests.support import tools
from tests.support.blame import blame_native, program


@pytest.fixture(autouse=True)
def breakpoints():
    targets.require_breakpoints()


def assert_blames(blame, function):
    assert blame.sites, blame.summary
    assert blame.sites[0].function == function
    assert blame.sites[0].share >= 0.9, blame.summary
    assert blame.sites[0].samples >= LEAST_SAMPLES


def test_c_through_ctypes_is_named_past_its_wrapper(children):
    blame = blame_native(children.start(*targets.through_ctypes("leaks.c", "malloc")))
    assert_blames(blame, "keep_record")
    assert blame.sites[0].through == "obtain"
    assert (blame.sites[0].module, blame.sites[0].file) == ("leaks.so", None)
    assert any("_PyEval_EvalFrame" in frame for frame in blame.sites[0].stack)


def test_an_addon_gets_its_class_its_function_and_its_line(children):
    blame = blame_native(children.start(*targets.addon()))
    assert_blames(blame, "shop::Sessions::open")
    assert blame.sites[0].file == str(targets.FOLDER / "addon.cc")
    assert blame.sites[0].line == targets.marked_line("addon.cc")
    assert (blame.contents[0].kind, blame.contents[0].what) == ("class", "shop::Session")


def test_eight_threads_with_the_overhead_kept(children):
    blame = blame_native(children.start(*program("malloc", 8)), overhead=0.03)
    assert_blames(blame, "keep_record")
    assert blame.sites[0].line == targets.marked_line("leaks.c")
    assert 0 < blame.overhead < 0.06  # a short run cannot make up for one late window


@pytest.mark.parametrize(
    ("kind", "through"), [("sqlite", "sqlite3_prepare_v2"), ("zlib", "deflateInit_")]
)
def test_a_misused_library_is_blamed_on_its_caller(children, kind, through):
    start, function = targets.REAL_LEAKS[kind]
    blame = blame_native(children.start(*start()))
    assert_blames(blame, function)
    assert blame.sites[0].through == through


@pytest.mark.parametrize(
    "kind",
    [
        *("posix", "mixed", "changing"),
        *(
            pytest.param(each, marks=pytest.mark.long)
            for each in ("calloc", "realloc", "aligned", "moving", "rare")
        ),
    ],
)
def test_each_way_of_leaking(children, kind):
    duration_s = 6 if kind == "rare" else 2
    assert_blames(blame_native(children.start(*program(kind)), duration_s), "keep_record")


@pytest.mark.long
def test_a_function_that_frees_most_of_its_blocks_later(children):
    assert_blames(blame_native(children.start(*program("partial")), 5), "track_request")


def test_blocks_that_grow_are_blamed_on_who_resizes_them(children):
    assert_blames(blame_native(children.start(*program("growing"))), "append_line")


@pytest.mark.parametrize("kind", ["mapped", pytest.param("large", marks=pytest.mark.long)])
def test_large_growth_is_not_blamed_on_a_busier_scratch_buffer(children, kind):
    blame = blame_native(children.start(*program(kind)))
    assert_blames(blame, "keep_image")
    assert kind == "large" or blame.method == "page_faults"


def test_two_leaks_share_by_their_bytes(children):
    blame = blame_native(children.start(*program("two")))
    assert [site.function for site in blame.sites] == ["keep_audit_entry", "keep_record"]
    assert [site.share for site in blame.sites] == pytest.approx([0.75, 0.25], abs=0.05)


def test_threads_that_live_for_one_job(children):
    assert_blames(blame_native(children.start(*program("malloc", "brief"))), "keep_record")


def test_a_leak_that_stalls_is_watched_for_longer(children):
    child, rounds = children.start(*program("malloc")), []

    def stall_in_the_first_round(done, doing):
        if doing.startswith("Checking"):
            rounds.append(doing)
        os.kill(child.pid, signal.SIGSTOP if done > 0.5 and not rounds else signal.SIGCONT)

    assert_blames(blame_native(child, progress=stall_in_the_first_round), "keep_record")


def test_a_thread_that_is_born_after_the_start(children):
    child, told = children.start(*program("malloc", "late")), threading.Event()

    def start_it(*_):
        if not told.is_set():
            told.set()
            child.tell("")

    assert_blames(blame_native(child, 3, progress=start_it), "keep_record")


@pytest.mark.parametrize(
    "start",
    [
        lambda: program("healthy", 4),
        pytest.param(lambda: targets.misused("sqlite-fixed"), marks=pytest.mark.long),
        pytest.param(lambda: targets.misused("zlib-fixed"), marks=pytest.mark.long),
        lambda: targets.addon("fixed"),
    ],
    ids=["c", "sqlite", "zlib", "addon"],
)
def test_a_healthy_process_gets_no_site(children, start):
    blame = blame_native(children.start(*start()), extensions=0)
    assert blame.sites == ()
    assert blame.next_steps


def test_too_few_samples_name_nobody(children):
    blame = blame_native(children.start(*program("malloc")), overhead=1e-5, extensions=0)
    assert blame.sites == ()
    assert "too few samples" in blame.summary
    assert "--duration" in blame.next_steps[0]


@pytest.mark.long
def test_without_symbols_the_site_is_a_file_and_an_offset(children):
    symbols = subprocess.check_output([tools.program("nm"), program(flags=())[0]], text=True)
    offset = int(re.search(r"(\w+) t keep_record", symbols)[1], 16)
    blame = blame_native(children.start(*program("malloc", flags=("-s",))))
    assert_blames(blame, f"leaks+{offset:#x}")


@pytest.mark.long
def test_a_static_program(children):
    child = children.start(*program("malloc", flags=("-static",)))
    assert_blames(blame_native(child), "keep_record")


@pytest.mark.long
@pytest.mark.parametrize("kind", ["sqlite", "zlib"])
def test_a_library_that_is_linked_into_the_program(children, kind):
    flags = ("-DKIND=" + json.dumps(kind), "-l:libsqlite3.a", "-l:libz.a", "-lm")
    child = children.start(tools.compiled("blame/libraries.c", *flags))
    assert_blames(blame_native(child), targets.REAL_LEAKS[kind][1])


@pytest.fixture
def without_perf(monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(perf.PerfEvent, "__init__", refuse)


@pytest.mark.usefixtures("without_perf")
@pytest.mark.parametrize(
    ("kind", "show_strings", "expected"),
    [
        ("callback", False, ("function", "on_expiry")),
        ("text", False, ("text", "text")),
        ("text", True, ("text", "session-id=# user=guest")),
    ],
)
def test_without_perf_events_it_still_says_what_grows(children, kind, show_strings, expected):
    blame = blame_native(children.start(*program(kind, 4)), 1.5, show_strings=show_strings)
    assert blame.sites == ()
    assert "Perf events are refused" in blame.summary
    assert ("sudo" in blame.next_steps[0]) == bool(os.geteuid())
    assert (blame.contents[0].kind, blame.contents[0].what) == expected
    assert show_strings or "session-id" not in str(blame.to_json())


@pytest.mark.long
@pytest.mark.usefixtures("without_perf")
def test_a_stripped_class_is_named_from_its_type_information(children):
    blame = blame_native(
        children.start(
            *targets.addon(flags=("-s", "-Wl,--version-script", targets.FOLDER / "addon.map"))
        )
    )
    assert blame.contents[0].what == "shop::Session"


def test_another_allocator_is_named_in_place_of_a_guess(children):
    library = "/usr/lib/x86_64-linux-gnu/libtcmalloc_minimal.so.4"
    tools.require(Path(library).exists(), "tcmalloc")
    blame = blame_native(children.start(*program("mixed", 4, 200), env={"LD_PRELOAD": library}), 3)
    assert blame.sites == ()
    assert "tcmalloc" in blame.summary


@pytest.mark.long
def test_a_target_that_dies_meanwhile_still_gets_its_answer(children):
    child = children.start(*program("malloc", 2))

    def kill_late(share, _):
        if share > 0.7:
            child.kill()

    blame = blame_native(child, 6, progress=kill_late, overhead=0.2)
    assert_blames(blame, "keep_record")
    assert "process ended" in blame.notes[0]


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", targets.REAL_LEAKS)
def test_ten_of_ten_runs_with_the_defaults(children, name):
    start, function = targets.REAL_LEAKS[name]
    for _ in range(10):
        child = children.start(*start())
        first = targets.blame_command(child)["sites"][0]
        child.kill()
        assert (first["function"], first["share"] >= 0.9) == (function, True)
