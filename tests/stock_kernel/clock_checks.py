"""A jump of the system's clock, which only a guest can afford."""

import time

import pytest

from tests.support.recording import Recording


@pytest.mark.parametrize("jump_s", [3600, -3600])
def test_a_clock_jump_neither_stalls_sampling_nor_bends_the_rate(
    children, user, memory_program, jump_s
):
    target = children.start(*user.prefix, memory_program)
    recording = Recording(children, user, "--pid", target.pid)
    began = time.monotonic()
    for step in range(60):
        if step == 30:
            time.clock_settime(time.CLOCK_REALTIME, time.time() + jump_s)
        target.ask("leak 32 32760")
        recording.await_sample()
    rate = (60 << 20) / (time.monotonic() - began) * 3600
    recording.stop()
    times = [sample["t"] for sample in recording.of_type("sample")]
    assert times == sorted(times)
    verdict = user.ask("report", recording.path)["verdict"]
    assert (verdict["status"], verdict["region"]) == ("leak", "native")
    assert verdict["rate_bytes_per_hour"] == pytest.approx(rate, rel=0.25)
