"""The results of `inspect` and `diff` as the sections of a report."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from memtop.heap.compare import Comparison
from memtop.heap.leaks.paths import NamedPath
from memtop.heap.leaks.suspects import Suspect
from memtop.model.locations import short_location
from memtop.model.records import Json
from memtop.model.text import printable
from memtop.model.units import format_change, format_size
from memtop.process.source_files import SourceFiles
from memtop.reports.sections.culprits import describe_share, source_excerpts
from memtop.reports.sections.section import Section

_MOST_SUSPECTS = 10
_MOST_ROWS = 15
_LONGEST_NAME = 70

# A column's key in the rows, its heading, and how a value is written.
Columns = Sequence[tuple[str, str, Callable[[int], str]]]


def diff_headline(comparison: Comparison) -> str:
    names = [snapshot.name for snapshot in comparison.snapshots]
    if comparison.matched_by is None:
        return f"From {names[0]} to {names[-1]}"
    count = len(comparison.suspects)
    found = f"{count or 'No'} suspect{'' if count == 1 else 's'}"
    return f"{found} in {len(names)} snapshots, from {names[0]} to {names[-1]}"


def diff_sections(comparison: Comparison) -> list[Section]:
    result = comparison.to_json()
    suspects = comparison.suspects[:_MOST_SUSPECTS]
    sources = comparison.snapshots[-1].sources
    growth = (("count_delta", "count", _signed), ("bytes_delta", "bytes", format_change))
    regions = (("before", "before", format_size), ("after", "after", format_size))
    classes = (("added", "added", _count), ("freed", "freed", _count))
    change = ("bytes_delta", "change", format_change)
    by_ids = comparison.matched_by == "ids"
    return [
        Section("Unexplained", _unexplained(comparison)),
        *(_suspect(rank, suspect, sources) for rank, suspect in enumerate(suspects, start=1)),
        _table("Regions", result["regions"], (*regions, change)),
        _table("Classes" if by_ids else "Classes, net", result["classes"], (*classes, change)),
        _table("Types", result["census"], growth),
        _table("Mappings", result["mappings"], (("bytes", "resident", format_size), change)),
        _table("malloc blocks", _named_by_size(result["blocks"]), growth),
        Section("Notes", bullets=comparison.notes),
    ]


def inspect_headline(result: Json) -> str:
    name = printable(Path(result["snapshot"]).absolute().name)
    if result["nodes"] is None:
        return name
    size = format_size(result["total_bytes"])
    return f"{name}: {size} in {result['nodes']:,} nodes"


def inspect_sections(result: Json) -> list[Section]:
    counted = (("count", "count", _count), ("bytes", "bytes", format_size))
    sizes = (("self_bytes", "self", format_size), ("retained_bytes", "retained", format_size))
    return [
        *map(_finding, result["findings"]),
        _table("Classes", result["classes"], (counted[0], *sizes)),
        _table("Regions", result["regions"], counted[1:]),
        _table("Types", result["census"], counted),
        _table("Mappings", result["mappings"], counted),
        _table("malloc blocks", _named_by_size(result["blocks"]), counted),
        Section("Notes", bullets=result["notes"]),
    ]


def suspect_facts(suspect: Suspect) -> list[tuple[str, str]]:
    rounds = ", ".join(map(_signed, suspect.count_growth))
    holds = (f"{count:,} {name} ({format_size(size)})" for name, count, size in suspect.holds[:4])
    added = suspect.added_at
    facts = {
        "in": suspect.graph,
        "at": suspect.location and short_location(suspect.location),
        "added at": short_location(added) if added and added != suspect.location else None,
        "explains": describe_share(suspect.share),
        "native": format_size(suspect.native_bytes) + " of it" if suspect.native_bytes else None,
        "rounds": rounds if len(set(suspect.count_growth)) > 1 else None,
        "adds": ", ".join(holds),
        "pattern": suspect.pattern.name,
        "fix": suspect.pattern.fix,
    }
    held_by, *rest = _facts(suspect.path, **facts)
    return [held_by, *(("and by", path.text) for path in suspect.also_held_by[:2]), *rest]


def _unexplained(comparison: Comparison) -> list[str]:
    """Said first, where the suspects that follow are not the main cause."""
    unexplained, growth = comparison.unexplained_bytes or 0, comparison.growth_bytes or 0
    if comparison.suspects and growth <= 0:
        return ["Memory in use did not grow. Something else shrank as these suspects grew."]
    if not comparison.suspects or 2 * unexplained <= growth:
        return []
    return [
        f"Memory in use grew by {format_size(growth)}, and the suspects do not explain "
        f"{format_size(unexplained)} of that."
    ]


def _suspect(rank: int, suspect: Suspect, sources: SourceFiles) -> Section:
    places = (suspect.location, suspect.added_at) if suspect.is_answer or rank == 1 else ()
    code = source_excerpts(places, sources.around)
    return Section(f"{rank}. {suspect.summary}", rows=suspect_facts(suspect), code=code)


def _finding(found: Json) -> Section:
    path = NamedPath(tuple(found["path"]), found["own_from"], found["path_text"])
    at = found["location"] and short_location(found["location"])
    return Section(found["summary"], rows=_facts(path, at=at, fix=found["fix"]))


def _facts(path: NamedPath, **others: str | None) -> list[tuple[str, str]]:
    return [*path.facts(), *((name, printable(text)) for name, text in others.items() if text)]


def _table(title: str, rows: Sequence[Json], columns: Columns) -> Section:
    """The figures come first, so that a long name cannot push them out of line."""
    cells = [
        (*(write(row[key]) for key, _, write in columns), printable(row["name"], _LONGEST_NAME))
        for row in rows[:_MOST_ROWS]
    ]
    if len(rows) > _MOST_ROWS:
        title += f" (the first {_MOST_ROWS} of {len(rows):,}; --format json has all)"
    header = (*(heading for _, heading, _ in columns), "name")
    return Section(title, header=header, rows=cells, right_aligned=range(len(columns)))


def _named_by_size(blocks: Iterable[Json]) -> list[Json]:
    return [{**row, "name": f"blocks of {row['size']:,} bytes"} for row in blocks]


def _count(count: int) -> str:
    return f"{count:,}"


def _signed(count: int) -> str:
    return f"{count:+,}"
