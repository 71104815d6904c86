"""What `memtop record` at 1 Hz costs a busy Node server. The aim is under 1% of its throughput.

Two identical servers take turns on one core, so that both meet the same noise. memtop watches
one, then the other, and a pair of such rounds cancels any difference between the two.
"""

import argparse
import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SERVER = Path(__file__).with_suffix(".js")
WARM_UP_S = 30
SETTLE_S = 2
IDLE_S, SLICE_S = 30, 3


def share_one_core():
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


@contextlib.contextmanager
def server(node, *arguments):
    command = [node, "--inspect-port=0", SERVER, *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        command, text=True, bufsize=1, preexec_fn=share_one_core, **pipes
    ) as process:
        progress(process)
        yield process


def progress(process):
    """Requests served, and CPU seconds used."""
    process.stdin.write("\n")
    return [float(word) for word in process.stdout.readline().split()]


def has_agent_sample(log):
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return any(json.loads(line).get("counters", {}).get("handles") for line in lines)


@contextlib.contextmanager
def watched(process):
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.jsonl")
        command = [sys.executable, "-m", "memtop", "record", "--agent", "on", "-o", log]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([*command, "--pid", str(process.pid)], **quiet) as memtop:
            try:
                deadline = time.monotonic() + 60
                while not has_agent_sample(log):
                    if memtop.poll() is not None or time.monotonic() > deadline:
                        sys.exit("memtop could not attach to the server.")
                    time.sleep(0.2)
                time.sleep(SETTLE_S)
                yield
            finally:
                memtop.terminate()


def work_during(seconds, processes):
    before = [progress(process) for process in processes]
    time.sleep(seconds)
    after = [progress(process) for process in processes]
    return [(new[0] - old[0], new[1] - old[1]) for old, new in zip(before, after, strict=True)]


def ratio(work):
    """The watched server's requests per CPU second, over its twin's."""
    (requests, cpu_s), (twin_requests, twin_cpu_s) = work
    return (requests / cpu_s) / (twin_requests / twin_cpu_s)


def watched_round(observed, twin, seconds):
    """The ratio over the whole round, and that of its median second.

    A major collection takes a third of a CPU second, so short rounds differ by who had one.
    """
    with watched(observed):
        slices = [work_during(1, (observed, twin)) for _ in range(seconds)]
    totals = [[sum(work[who][what] for work in slices) for what in (0, 1)] for who in (0, 1)]
    median = statistics.median(ratio(work) for work in slices if work[0][0] and work[1][0])
    print(f"  {ratio(totals):.3f}, median {median:.3f}, {totals[0][1]:.1f} CPU s", flush=True)
    return ratio(totals), median


def idle_cost(node):
    with server(node, "idle") as idle, server(node, "idle") as twin:
        time.sleep(IDLE_S)  # V8 tidies an idle heap for a while.
        with watched(idle):
            slices = [work_during(SLICE_S, (idle, twin)) for _ in range(IDLE_S // SLICE_S)]
    # One collection in either server would outweigh all else in a sum.
    return statistics.median(own[1] - twins[1] for own, twins in slices) / SLICE_S


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--node", default="node")
    parser.add_argument("--pairs", type=int, default=4, help="at least 2")
    parser.add_argument("--seconds", type=int, default=40, help="the length of a round")
    parser.add_argument("--busy-only", action="store_true")
    options = parser.parse_args()

    if not options.busy_only:
        print(f"Watching costs an idle server {idle_cost(options.node):.3%} of a core", flush=True)
    with server(options.node) as first, server(options.node) as second:
        time.sleep(WARM_UP_S)
        pairs = [
            [watched_round(*order, options.seconds) for order in ((first, second), (second, first))]
            for _ in range(options.pairs)
        ]
    print("Requests per CPU second, watched over unwatched:")
    for index, name in enumerate(("whole rounds", "median seconds")):
        ratios = [math.sqrt(one[index] * other[index]) for one, other in pairs]
        error = statistics.stdev(ratios) / math.sqrt(len(ratios))
        print(f"  {name}: {statistics.mean(ratios):.3f} (standard error {error:.3f})")


if __name__ == "__main__":
    main()
