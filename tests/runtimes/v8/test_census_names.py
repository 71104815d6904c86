"""A holder that is named without a graph has the user's names, and advice that fits it."""

import pytest

from memtop.process.source_files import SourceFiles
from memtop.runtimes.v8.census_names import CensusNames, HolderStep
from tests.support.heap import FOLDER

BUNDLE = f"scope of {FOLDER}/bundled/app.min.js"


def described(root, *steps, item=None):
    path = [HolderStep(None, root), *(HolderStep(*step) for step in steps)]
    return CensusNames([BUNDLE], SourceFiles()).describe(path, item)


def test_a_minified_variable_reads_as_it_was_written():
    site = described(BUNDLE, ("l", "Array", True))
    assert site.path[1:] == ("openTickets",)
    assert site.location.endswith("/src/tickets.ts:10")


def test_a_key_stays_hidden():
    site = described(BUNDLE, ("l", "Object", True), ("annSecret", "Array"))
    assert site.path[1:] == ("openTickets", "[key]")


def test_what_a_function_waits_for_is_left_out():
    waits = [("timerListMap", "Object", True), ("_onTimeout", "Function"), (None, "Generator")]
    site = described("scope of node:timers", *waits, ("local 2 of main", "Map", True))
    assert site.path == ("(suspended main())", "a variable of main()")
    assert site.pattern.name == "unbounded Map"


@pytest.mark.parametrize(
    ("root", "steps", "advice"),
    [
        (BUNDLE, [("l", "Array", True)], "delete entries"),
        (BUNDLE, [("l", "Object", True), ("_events", "Object"), ("tick", "Array")], "off()"),
        ("scope of node:timers", [("timerListMap", "Object", True)], "clearInterval()"),
        ("scope of node:internal/perf/observe", [("markEntryBuffer", "Array", True)], "clearMarks"),
        ("scope of /a/node_modules/b.js", [("seen", "Map", True)], "none of your variables"),
    ],
)
def test_the_advice_fits_the_holder(root, steps, advice):
    assert advice in described(root, *steps).pattern.fix
