from hypothesis import given
from hypothesis import strategies as st

from label_triage.controller.diff import compute_task_patch
from label_triage.questions.shown import ShownFields
from tests.controller.fakes import CONFIG, CachedProject


def write_accepted_task(project):
    task_id = project.add_task()
    project.add_annotation(task_id, 2, "A")
    project.set_decision(task_id, "accepted", label="A")
    project.patch_task(task_id, is_own_write=True, **compute_task_patch(project.state, project.state.tasks[task_id]))
    return task_id


def test_changes_name_the_original_task_and_are_reported_once(project):
    task_id = project.add_task()
    copy_id = project.add_task(source_id=task_id)
    assert project.cache.pop_changes() == ({task_id}, set())
    project.add_annotation(copy_id, 9, "A")
    assert project.cache.pop_changes() == ({task_id}, {task_id})
    project.patch_task(task_id)
    assert project.cache.pop_changes() == (set(), set())


def test_a_lost_or_reverted_record_is_restored(project):
    task_id = write_accepted_task(project)
    first_meta = project.raw_tasks[task_id]["meta"]
    project.set_decision(task_id, "expert")
    project.patch_task(task_id, is_own_write=True, **compute_task_patch(project.state, project.state.tasks[task_id]))
    for meta in {"batch": 1}, first_meta:
        project.patch_task(task_id, meta=meta)
        restored = compute_task_patch(project.state, project.state.tasks[task_id])["meta"]
        assert (restored["triage"]["route"], restored["triage"]["revision"]) == ("expert", 3)
        assert restored.get("batch") == meta.get("batch")


def test_only_another_clients_edit_is_recorded_as_one(project):
    task_id = write_accepted_task(project)
    project.add_annotation(task_id, 3, "A")
    assert project.cache.external_edits.last_time < 0
    project.patch_task(task_id, data=project.raw_tasks[task_id]["data"] | {"note": 1})
    assert project.cache.external_edits.last_time == project.now


@given(st.lists(st.sampled_from(["first", "second", "vote", "hidden"]), max_size=8))
def test_exactly_the_votes_on_the_current_text_count(actions):
    project = CachedProject()
    task_id, text, votes_by_text = project.add_task("first"), "first", {"first": [], "second": []}
    for user_id, action in enumerate(actions, 2):
        if action == "vote":
            project.add_annotation(task_id, user_id, "A")
            votes_by_text[text].append(user_id)
        else:
            text = text if action == "hidden" else action
            project.patch_task(task_id, data={"text": text, "note": user_id})
    assert [vote.annotator for vote in project.state.get_votes(project.state.tasks[task_id])] == votes_by_text[text]


def test_a_vote_that_follows_an_unobserved_edit_counts(project):
    task_id = write_accepted_task(project)
    project.raw_tasks[task_id]["data"] = {"text": "edited"}
    project.add_annotation(task_id, 3, "B")
    assert project.get_vote_labels(task_id) == ["B"]
    assert project.state.tasks[task_id].decision is None


def test_content_hashes_are_stable_and_ignore_url_signatures():
    shown_fields = ShownFields(CONFIG)
    assert shown_fields.compute_hashes({"text": "naïve", "hidden": 1}) == {"text": "3d5eb602a8ac"}
    first, renewed, other = (
        shown_fields.compute_hashes({"text": f"https://example.com/a.png?{query}"})
        for query in ("X-Amz-Date=1&X-Amz-Signature=a", "X-Amz-Date=2&X-Amz-Signature=b", "page=2")
    )
    assert first == renewed != other
