import threading
from concurrent.futures import ThreadPoolExecutor, wait

from memtop.monitor.sampling.settings import Settings
from memtop.monitor.triggers.rule_actions import RuleActions


def test_leaving_just_as_an_action_begins_waits_for_it(monkeypatch):
    actions, done, waits = RuleActions(None, Settings(), None), [], []
    start = threading.Thread.start

    def start_late(thread):
        if thread.name == "triggers":
            waits.append(leaver.submit(actions.wait, 60))
            wait(waits, timeout=0.1)  # time enough for it to fail
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_late)
    with ThreadPoolExecutor(1) as leaver:
        actions.submit("", lambda: done.append(True))
        waits[0].result()
    assert done
