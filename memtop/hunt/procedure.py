"""The hunt: warm up, repeat and measure, see what grows, and follow it to its holder."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from memtop.diagnosis.verdict import judge
from memtop.hunt.conclusion import conclude, doubt_beside
from memtop.hunt.culprit import CulpritSearch
from memtop.hunt.evidence import BEYOND_WARM_UP, RISING, HuntEvidence, is_small_heap_growth
from memtop.hunt.explanations import Explanations
from memtop.hunt.growth import IN_USE_REGIONS, THREADS
from memtop.hunt.result import Culprit, Result
from memtop.hunt.rounds import Consent, Rounds
from memtop.hunt.table_hints import clues_for, fix_for
from memtop.hunt.workload import Halt, Interrupted, RepeatedAction, Workload, await_ready
from memtop.model import clock, events, regions
from memtop.model.records import Event
from memtop.model.traits import Traits
from memtop.model.units import format_size
from memtop.model.verdict import Status, Verdict
from memtop.monitor.sources.live import LiveSource
from memtop.monitor.targets.exits import has_crashed
from memtop.runtimes.traits import traits_of

LEAST_ROUNDS = 3
# Quick rounds are cheap, and more rounds let more caches fill.
_USUAL_ROUNDS = 5
_MOST_ROUNDS = 10
_QUICK_S, _QUICK_ACTIONS_S = 12.0, 45.0
_EXTRA_ROUNDS_WITHIN_S = 90.0
# An undecided hunt goes on this long. Noise needs minutes before it rules out a leak.
_LONGEST_S = 300.0


@dataclass(frozen=True, slots=True)
class Recipe:
    workload: Workload
    ready: str | None = None
    ready_timeout_s: float = 60.0
    warmup_s: float | None = None
    # None goes on, within bounds, until the answer is clear.
    rounds: int | None = None
    find_culprit: bool = True
    # Whether more than `rounds` may run, while there is no answer at all.
    may_overrun: bool = False


class Hunt:
    """`run` blocks. Setting `halt.cancel` from another thread makes it report what it has."""

    def __init__(
        self, source: LiveSource, recipe: Recipe, consent: Consent, progress: Callable[[str], None]
    ) -> None:
        self.halt = Halt(self._target_ended)
        self._source = source
        self._recipe = recipe
        self._progress = progress
        self._rounds = Rounds(source, recipe.workload, self.halt, consent)
        self._search = CulpritSearch(self._rounds, self.halt, progress)
        self._explanations = Explanations(self._rounds, self._search, self.halt, progress)
        self._peak_rss = 0
        self._measured = False
        self._began = time.monotonic()

    def run(self) -> Result:
        culprit, began_t = Culprit(), clock.now()
        try:
            self._warm_up()
            self._run_rounds()
            self._measured = True
            if self._recipe.find_culprit:
                self._find_culprit(conclude(self._evidence()), culprit)
        except Interrupted:
            pass
        except BaseException:
            self._search.close(keep=())
            raise
        culprit.snapshots = culprit.snapshots or self._graphs_taken(began_t)
        self._search.close(keep=culprit.snapshots)
        return self._result(culprit)

    def _graphs_taken(self, since_t: float) -> list[Path]:
        """The graphs of the verdict's process, or else of the first process that has any."""
        verdict = conclude(self._evidence())
        if self._recipe.find_culprit and verdict.status is Status.STABLE:
            return []
        taken: dict[int, list[Path]] = {}
        for event in self._source.history.events(start=since_t):
            is_graph = event.kind == events.HEAP_GRAPH and event.data["files"]
            # The search deletes a graph that a later one has replaced.
            if is_graph and (folder := Path(event.data["folder"])).exists():
                taken.setdefault(event.pid, []).append(folder)
        return taken.get(verdict.pid or 0) or next(iter(taken.values()), [])

    def _warm_up(self) -> None:
        recipe = self._recipe
        if recipe.ready:
            self._progress("Waiting for the target to be ready")
            await_ready(recipe.ready, recipe.ready_timeout_s, self.halt)
        self._rounds.attach_to_new_processes()
        workload = recipe.workload
        repeats = isinstance(workload, RepeatedAction) and recipe.warmup_s is None
        self._progress("Warming up" + f" with {workload.most_steps} actions (--repeat)" * repeats)
        self._began = time.monotonic()
        workload.warm_up(recipe.warmup_s, self.halt)
        self._rounds.attach_to_new_processes()
        self._rounds.begin()

    def _run_rounds(self) -> None:
        began = time.monotonic()
        while self._needs_another_round(time.monotonic() - began):
            self._run_round()
        while True:
            self._explanations.rest(self._evidence(judged=False), self._began)
            if not self._search.has_graphs:  # whose cost is not the target's
                self._peak_rss = self._find_peak_rss()
            self._explanations.examine_small_growth(self._evidence(judged=False))
            self._explanations.examine_large_growth(
                self._evidence(judged=False), is_last_chance=not self._may_go_on()
            )
            if not self._needs_more_evidence(time.monotonic() - began):
                return
            self._run_round()

    def _run_round(self) -> None:
        self._rounds.run_one()
        self._progress(f"Round {self._rounds.done}: {self._largest_growth()}")

    def _needs_another_round(self, elapsed_s: float) -> bool:
        done = self._rounds.done
        if self._recipe.rounds is not None:
            return done < self._recipe.rounds
        quick_s = _QUICK_ACTIONS_S if self._recipe.workload.counts_actions else _QUICK_S
        if done < LEAST_ROUNDS or (done < _USUAL_ROUNDS and elapsed_s < quick_s):
            return True
        if done >= _MOST_ROUNDS or elapsed_s > _EXTRA_ROUNDS_WITHIN_S:
            return False
        rising = self._evidence(judged=False).uncleared(*RISING)
        if any(each.grows and each.rise >= 2 * BEYOND_WARM_UP for each in rising):
            return False
        # A small rise of the heap is settled sooner, and more surely, by its objects.
        return not all(map(is_small_heap_growth, rising))

    def _may_go_on(self) -> bool:
        recipe = self._recipe
        is_tiring = recipe.workload.needs_the_user and self._rounds.done >= _MOST_ROUNDS
        return not is_tiring and (recipe.rounds is None or recipe.may_overrun)

    def _needs_more_evidence(self, elapsed_s: float) -> bool:
        if not self._may_go_on() or elapsed_s > _LONGEST_S:
            return False
        evidence = replace(self._evidence(), cut_short="")
        if leaks := evidence.leaks():
            # So little may yet turn out to be a warm-up, unless its holder is known.
            is_clear = evidence.confirmed or any(each.rise >= BEYOND_WARM_UP for each in leaks)
            return (
                not is_clear and self._recipe.rounds is None and elapsed_s < _EXTRA_ROUNDS_WITHIN_S
            )
        uncounted = evidence.checkpoints[-1].uncollected - self._rounds.to_count
        if doubted := set(filter(evidence.climbs_like_garbage, uncounted)):
            self._rounds.to_count |= doubted
            return True
        verdict = conclude(evidence)
        is_open = verdict.status is Status.UNDECIDED or doubt_beside(verdict, evidence)
        return bool(is_open) and not (evidence.idle or evidence.filling)

    def _largest_growth(self) -> str:
        first, last = self._rounds.checkpoints[0], self._rounds.checkpoints[-1]
        changes = [
            (now - then, name, now)
            for pid in last.samples
            for name in (*IN_USE_REGIONS, regions.STORE)
            if (now := last.size(pid, name)) and (then := first.size(pid, name)) is not None
        ]
        change, name, now = max(changes, default=(0, "", 0))
        if change <= 0:
            return "nothing has grown"
        return f"{format_size(now)} in {name}, {format_size(change)} up since the warm-up"

    def _find_culprit(self, verdict: Verdict, culprit: Culprit) -> None:
        if verdict.region is None or verdict.pid is None:
            return
        checkpoints = self._rounds.checkpoints
        first = next(each for each in checkpoints if verdict.pid in each.samples)
        trace = self._source.history.trace(verdict.pid)
        traits = traits_of(trace) if trace else Traits()
        culprit.clues += clues_for(verdict.region, verdict.pid, first, checkpoints[-1], traits)
        threads = [each for each in self._rounds.growth if each.name == THREADS and each.grows]
        by_threads = any(each.pid == verdict.pid for each in threads)
        culprit.fix = fix_for(regions.STACKS if by_threads else verdict.region, traits)
        if verdict.status is Status.LEAK:
            self._search.follow(verdict.pid, verdict.region, culprit)
            self._explanations.note_filling_cache(verdict.pid, verdict.limit)
        if culprit.suspects and not by_threads:
            culprit.fix = culprit.suspects[0].get("fix") or culprit.fix

    def _evidence(self, *, judged: bool = True) -> HuntEvidence:
        rounds, traits = self._rounds, {}
        watched: dict[int, Verdict] = {}
        if rounds.checkpoints:
            start, end = rounds.checkpoints[0].t, rounds.checkpoints[-1].t
            for pid in rounds.checkpoints[-1].samples:
                if trace := self._source.history.trace(pid, start, end):
                    traits[pid] = traits_of(trace)
                    watched |= {pid: judge(trace, traits[pid])} if judged else {}
        shown = self._source.loop.shown
        return HuntEvidence(
            rounds.checkpoints,
            rounds.growth,
            watched,
            shown.pid if shown else 0,
            rounds.activity.was_idle(),
            "" if self._measured else self._why_cut_short(),
            rounds.obstacles,
            self._explanations.cleared,
            self._explanations.confirmed,
            traits,
            self._explanations.filling,
            self._explanations.live_rates,
        )

    def _why_cut_short(self) -> str:
        if ended := self._ended():
            return f"The target ended early. {ended.text}"
        return "It was stopped before the last round."

    def _ended(self) -> Event | None:
        """The exit that invalidates the run: any crash, or the exit of every measured process."""
        ends = [each.ended for each in self._rounds.processes if each.ended]
        crashes = [end for end in ends if has_crashed(end)]
        if crashes or (ends and len(ends) == len(self._rounds.processes)):
            return (crashes or ends)[0]
        if self._source.loop.finished.is_set():
            exits = [each for each in self._source.history.events() if each.kind == events.EXIT]
            return exits[-1] if exits else None
        return None

    def _target_ended(self) -> bool:
        return self._source.loop.finished.is_set() or self._ended() is not None

    def _find_peak_rss(self) -> int:
        """The kernel's own peak catches a spike between samples, if it fell within the run."""
        peaks = [self._source.history.peak_rss]
        if checkpoints := self._rounds.checkpoints:
            for pid, sample in checkpoints[-1].samples.items():
                peak, first = sample.value("rss_peak") or 0, checkpoints[0].size(pid, "rss_peak")
                if self._source.target.started_by_memtop or (first and peak > first):
                    peaks.append(int(peak))
        return max(peaks)

    def _result(self, culprit: Culprit) -> Result:
        source, evidence = self._source, self._evidence()
        verdict = conclude(evidence)
        if verdict.status is Status.LEAK and not culprit.suspects:
            self._search.add_suspects(verdict.pid or 0, culprit)
        elif evidence.filling and verdict.status is not Status.LEAK:
            culprit = replace(culprit, suspects=[], minor_suspects=culprit.suspects, sites=[])
        self._search.add_source(verdict.pid or 0, culprit)
        if verdict.pid and (culprit.suspects or culprit.sites or verdict.status is Status.LEAK):
            found = {"suspects": culprit.suspects[:5], "sites": culprit.sites[:5]}
            source.stream.publish(
                [Event(clock.now(), verdict.pid, events.HUNT, verdict.summary, found)]
            )
        recorder = source.stream.recorder
        return Result(
            verdict,
            source.history.identity(verdict.pid or 0),
            self._rounds.checkpoints,
            self._rounds.growth,
            culprit,
            frozenset(evidence.cleared),
            source.history.sample_count,
            self._peak_rss or self._find_peak_rss(),
            self._rounds.activity.was_idle(),
            self.halt.cancel.is_set(),
            self._ended(),
            recorder.path if recorder else None,
            doubt_beside(verdict, evidence),
        )
