from dataclasses import replace

import pytest

from label_triage.controller.reconciler import Reconciler
from label_triage.controller.status_store import DirectoryStore
from label_triage.controller.throttle import (
    EDIT_QUIET_SECONDS,
    MAX_EDIT_DELAY_SECONDS,
    ExternalEdits,
    RateLimit,
    VoteActivity,
    WriteThrottle,
)
from tests.controller.fakes import CachedProject

RATE_LIMIT = RateLimit(duration_seconds=10, interval_seconds=2)


def test_a_vote_in_any_project_rate_limits_writes_for_a_while():
    activity = VoteActivity()
    throttle, unlimited = WriteThrottle(activity), WriteThrottle(None)
    WriteThrottle(activity).record_vote(100)
    throttle.record_low_priority_write(101)
    assert [throttle.get_rate_limit_seconds(now, RATE_LIMIT) for now in (101.5, 103)] == [1.5, 0]
    throttle.record_low_priority_write(109.5)
    assert throttle.get_rate_limit_seconds(110, RATE_LIMIT) == 0
    unlimited.record_vote(100)
    unlimited.record_low_priority_write(100)
    assert unlimited.get_rate_limit_seconds(100, RATE_LIMIT) == 0


def test_writes_are_delayed_while_edits_continue_but_not_for_ever():
    edits, delayed_times = ExternalEdits(), []
    for now in range(int(MAX_EDIT_DELAY_SECONDS) + 10):
        edits.record_edit(now)
        delayed_times += [now] if edits.get_delay_seconds(now) else []
    assert delayed_times == list(range(int(MAX_EDIT_DELAY_SECONDS)))
    edits.record_edit(5000)
    assert [edits.get_delay_seconds(5000 + delay) for delay in (1, EDIT_QUIET_SECONDS)] == [EDIT_QUIET_SECONDS - 1, 0]


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_paused_projects_votes_throttle_no_other_project(is_paused, tmp_path, monkeypatch):
    project, activity = CachedProject(paused=is_paused), VoteActivity()
    for cached_project in project.cache.projects:
        cached_project.cursor = replace(cached_project.cursor, is_loaded=True)
    for owner, name in (project.cache, "refresh"), (project.cache, "refresh_drafts"), (Reconciler, "_read_context"):
        monkeypatch.setattr(owner, name, lambda *_: None)
    reconciler = Reconciler(project.cache, DirectoryStore(tmp_path, 1), activity, lambda: project.now)
    project.add_annotation(project.add_task(), 2, "A")
    reconciler.observe(full_resync=False)
    assert (activity.last_vote_time == project.now) != is_paused
