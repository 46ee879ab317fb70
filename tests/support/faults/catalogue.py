"""Fault injectors. Each applies its fault to a schedule, immediately or during a later request."""

import json
import re
from collections.abc import Callable

import httpx

from label_triage.controller import connector
from label_triage.controller.disconnector import disconnect_project
from label_triage.questions import LabelSchema
from label_triage.studio.connection import require_connection
from label_triage_worker.scheduler import Job
from label_triage_worker.state_loader import load_cache
from tests.support.accounts import Json
from tests.support.faults.ledger import is_published, strip_triage_fields
from tests.support.faults.schedule import Fault, Schedule
from tests.support.proxy import Forward, drop_response, precede_with, respond_with

ANY, WRITE, IMPORT, LISTING = "", "PATCH /api/tasks/", "/import", "GET /api/tasks/"
REQUEST_PATTERNS = (ANY, ANY, WRITE, IMPORT, "PATCH /api/projects/")

FAULTS: dict[str, Fault] = {}


def register_fault(function: Fault) -> Fault:
    """Add `function` to FAULTS under its name."""
    FAULTS[function.__name__] = function
    return function


@register_fault
def kill_worker(schedule: Schedule) -> None:
    def handle_request(forward: Forward) -> httpx.Response:
        schedule.service.kill_worker()
        return forward() if schedule.random.random() < 0.6 else httpx.Response(502)

    schedule.add_trap(handle_request, *REQUEST_PATTERNS)


@register_fault
def wipe_redis_and_cache(schedule: Schedule) -> None:
    schedule.add_trap(precede_with(schedule.wipe_state), *REQUEST_PATTERNS)


@register_fault
def run_concurrent_worker(schedule: Schedule) -> None:
    schedule.add_trap(precede_with(schedule.service.run_other_worker), *REQUEST_PATTERNS)


@register_fault
def run_concurrent_sync(schedule: Schedule) -> None:
    schedule.add_trap(precede_with(schedule.service.run_sync), *REQUEST_PATTERNS)


@register_fault
def drop_connections(schedule: Schedule) -> None:
    schedule.add_trap(lambda _: None, ANY, times=6)


@register_fault
def return_server_errors(schedule: Schedule) -> None:
    status, detail = schedule.random.choice([(429, "throttled"), (500, ""), (500, "database is locked")])
    schedule.add_trap(respond_with(status, detail), *REQUEST_PATTERNS, times=schedule.random.choice([1, 2, 5]))


@register_fault
def drop_write_response(schedule: Schedule) -> None:
    schedule.add_trap(drop_response, WRITE, IMPORT, IMPORT, "PATCH /api/projects/")


@register_fault
def reject_token(schedule: Schedule) -> None:
    schedule.add_trap(respond_with(401, "Invalid token."), *REQUEST_PATTERNS, times=schedule.random.choice([1, 2, 6]))


@register_fault
def submit_vote_before_write(schedule: Schedule) -> None:
    def submit_vote() -> None:
        task = int(schedule.proxy.request_log[-1].split("/")[3])
        if task in schedule.ledger.tasks:
            _submit_vote(schedule, task)

    schedule.add_trap(precede_with(submit_vote), WRITE, times=3)


@register_fault
def submit_duplicates_and_skips(schedule: Schedule) -> None:
    for task in _choose_task(schedule), _choose_task(schedule):
        annotator, gold = schedule.random.choice(schedule.team.crowd), schedule.job.gold[task["id"]]
        for answer_value in schedule.random.choice([(gold, gold), (None,), (None, gold)]):
            schedule.team.submit(annotator, task, answer_value)


@register_fault
def edit_or_delete_votes(schedule: Schedule) -> None:
    votes = _list_votes(schedule)
    for task, vote in schedule.random.sample(votes, min(len(votes), 2)):
        path = f"/api/annotations/{vote['id']}/"
        if schedule.random.random() < 0.5 and "audit" not in task["meta"].get("triage", {}):
            schedule.manager.request_json("DELETE", path)
            del schedule.ledger.annotations[vote["id"]]
        else:
            result = schedule.job.build_result(schedule.job.votes[task["id"]][-1], task)
            schedule.ledger.record_annotation(schedule.manager.request_json("PATCH", path, {"result": result}))


@register_fault
def edit_task(schedule: Schedule) -> None:
    task = _choose_task(schedule)
    edit = {"data": task["data"] | {"note": "=1+1"}, "meta": schedule.random.choice([task["meta"], {}]) | {"batch": 2}}
    schedule.ledger.tasks[task["id"]] = strip_triage_fields(
        schedule.manager.request_json("PATCH", f"/api/tasks/{task['id']}/", edit)
    )


@register_fault
def add_and_delete_tasks_during_read(schedule: Schedule) -> None:
    def add_and_delete_task() -> None:
        _import_similar_tasks(schedule, [_choose_task(schedule)], lambda task: {"data": strip_triage_fields(task)[0]})
        task = _choose_task(schedule)["id"]
        schedule.manager.request_json("DELETE", f"/api/tasks/{task}/")
        schedule.ledger.remove_task(task)
        schedule.team.open_tasks = {
            annotator: open_task for annotator, open_task in schedule.team.open_tasks.items() if open_task["id"] != task
        }

    schedule.wipe_state()
    schedule.add_trap(precede_with(add_and_delete_task), LISTING)


@register_fault
def reimport_export(schedule: Schedule) -> None:
    _import_similar_tasks(
        schedule,
        schedule.random.sample(schedule.manager.list_tasks(schedule.project), 2),
        lambda task: {k: task[k] for k in ("data", "meta")},
    )


@register_fault
def change_label_config(schedule: Schedule) -> None:
    config = schedule.manager.request_json("GET", f"/api/projects/{schedule.project}/")["label_config"]
    tag = "Label" if "</Labels>" in config else "Choice"
    option = f'<{tag} value="Other {schedule.random.random()}"/></{tag}s>'
    schedule.manager.request_json(
        "PATCH", f"/api/projects/{schedule.project}/", {"label_config": config.replace(f"</{tag}s>", option)}
    )


@register_fault
def rename_label(schedule: Schedule) -> None:
    """Label Studio keeps a label that is in use, so the new name is added, the answers moved, and the old removed."""
    path, new = f"/api/projects/{schedule.project}/", f"Bills{schedule.random.randrange(1000)}"
    config = schedule.manager.request_json("GET", path)["label_config"]
    if not (old := re.search(r'<\w+ value="(Bill\w+)" ?/>', config)):
        return
    for project in filter(None, (schedule.project, schedule.team.expert_project)):
        merged_config = {"label_config": config.replace(old[0], old[0] + old[0].replace(old[1], new))}
        schedule.manager.request_json("PATCH", f"/api/projects/{project}/", merged_config)
        for vote in (vote for task in schedule.manager.list_tasks(project) for vote in task["annotations"]):
            if (result := _replace_label(vote["result"], old[1], new)) != vote["result"]:
                schedule.ledger.record_annotation(
                    schedule.manager.request_json("PATCH", f"/api/annotations/{vote['id']}/", {"result": result})
                )
    schedule.manager.request_json("PATCH", path, {"label_config": config.replace(old[1], new)})
    schedule.job.form = LabelSchema.parse(config.replace(old[1], new))
    for answers in schedule.job.votes, schedule.job.gold:
        answers.update({task: _replace_label(answer_value, old[1], new) for task, answer_value in answers.items()})


def _replace_label(value: Json, old: str, new: str) -> Json:
    return json.loads(json.dumps(value).replace(f'"{old}"', f'"{new}"'))


@register_fault
def change_overlap(schedule: Schedule) -> None:
    schedule.manager.request_json(
        "PATCH", f"/api/projects/{schedule.project}/", {"maximum_annotations": schedule.random.choice([2, 5])}
    )


@register_fault
def delete_view(schedule: Schedule) -> None:
    views = schedule.manager.request_json("GET", "/api/dm/views/", project=schedule.project)
    for view in schedule.random.sample(views, min(len(views), 1)):
        schedule.manager.request_json("DELETE", f"/api/dm/views/{view['id']}/")


@register_fault
def delete_expert_task(schedule: Schedule) -> None:
    def delete_first_copy() -> None:
        for copy in (
            schedule.manager.list_tasks(schedule.team.expert_project)[:1] if schedule.team.expert_project else []
        ):
            schedule.manager.request_json("DELETE", f"/api/tasks/{copy['id']}/")
            schedule.ledger.remove_task(copy["id"])

    delete_first_copy()
    schedule.add_trap(lambda forward: (forward(), delete_first_copy())[0], IMPORT)


@register_fault
def delete_expert_project(schedule: Schedule) -> None:
    if schedule.team.expert_project:
        for copy in schedule.manager.list_tasks(schedule.team.expert_project):
            schedule.ledger.remove_task(copy["id"])
        schedule.manager.request_json("DELETE", f"/api/projects/{schedule.team.expert_project}/")
        schedule.team.expert_project = 0


@register_fault
def duplicate_projects(schedule: Schedule) -> None:
    """Community has no button for it, so a manager's script copies each project's settings and tasks."""
    for project in filter(None, (schedule.project, schedule.team.expert_project)):
        original = schedule.manager.request_json("GET", f"/api/projects/{project}/")
        tasks = [{"data": task["data"], "meta": task["meta"]} for task in schedule.manager.list_tasks(project)]
        schedule.manager.create_project("A copy", original["label_config"], tasks, description=original["description"])


@register_fault
def overwrite_all_meta(schedule: Schedule) -> None:
    schedule.ledger.record_draws(schedule.manager.list_tasks(schedule.project))
    for project in filter(None, (schedule.project, schedule.team.expert_project)):
        for task in schedule.manager.list_tasks(project):
            patched = schedule.manager.request_json("PATCH", f"/api/tasks/{task['id']}/", {"meta": {"batch": 3}})
            if project == schedule.project:
                schedule.ledger.tasks[task["id"]] = strip_triage_fields(patched)


@register_fault
def edit_shown_text(schedule: Schedule) -> None:
    task = _choose_task(schedule)
    data = task["data"] | {"text": task["data"]["text"] + " (edited)"}
    schedule.ledger.tasks[task["id"]] = strip_triage_fields(
        schedule.manager.request_json("PATCH", f"/api/tasks/{task['id']}/", {"data": data})
    )
    schedule.ledger.draws.pop(task["id"], None)
    schedule.service.run_job(0, Job.CHECK, schedule.project)


@register_fault
def star_annotation(schedule: Schedule) -> None:
    for task, vote in schedule.random.sample(votes := _list_votes(schedule), min(len(votes), 1)):
        schedule.manager.request_json("PATCH", f"/api/annotations/{vote['id']}/", {"ground_truth": True})
        schedule.ledger.unblinded_ids.add(task["id"])


@register_fault
def clear_description_and_views(schedule: Schedule) -> None:
    if schedule.team.expert_project:
        schedule.manager.request_json("PATCH", f"/api/projects/{schedule.team.expert_project}/", {"description": ""})
    for view in schedule.manager.request_json("GET", "/api/dm/views/", project=schedule.project):
        schedule.manager.request_json("DELETE", f"/api/dm/views/{view['id']}/")
    schedule.wipe_state()


@register_fault
def exclude_and_restore_annotator(schedule: Schedule) -> None:
    for excluded in (schedule.random.choice(schedule.team.crowd).email,), None:
        with schedule.suspend_traps():
            connector.change_settings(
                schedule.studio, require_connection(schedule.studio, schedule.project), {"excluded": excluded}
            )
        schedule.service.run_job(0, Job.CHECK, schedule.project)
        schedule.service.drain_queues(0)


@register_fault
def reconnect_project(schedule: Schedule) -> None:
    with schedule.suspend_traps():
        disconnect_project(
            schedule.studio,
            schedule.project,
            lambda connection: load_cache(schedule.studio, connection, lambda _: None),
            lambda *_: None,
        )
        schedule.service.run_job(0, Job.CHECK, schedule.project)
        schedule.connect_project({})
    schedule.service.fire_timer()


@register_fault
def remove_annotator_from_work(schedule: Schedule) -> None:
    *schedule.team.crowd, departed = schedule.team.crowd
    schedule.team.abandoned_count += schedule.team.open_tasks.pop(departed, None) is not None


@register_fault
def skip_task_everywhere(schedule: Schedule) -> None:
    for task in [task for task in schedule.manager.list_tasks(schedule.project) if not task["annotations"]][-1:]:
        schedule.team.skipped_ids.add(task["id"])


@register_fault
def postpone_open_task(schedule: Schedule) -> None:
    for annotator in schedule.team.crowd[:1]:
        if task := schedule.team.open_tasks.pop(annotator, None):
            annotator.request_json("POST", f"/api/tasks/{task['id']}/drafts", {"result": [], "was_postponed": True})


def _list_votes(schedule: Schedule) -> list[tuple[Json, Json]]:
    pairs = (
        (task, annotation)
        for task in schedule.manager.list_tasks(schedule.project)
        for annotation in task["annotations"]
    )
    return [
        (task, candidate) for task, candidate in pairs if not candidate["was_cancelled"] and not is_published(candidate)
    ]


def _choose_task(schedule: Schedule) -> Json:
    return schedule.random.choice(schedule.manager.list_tasks(schedule.project))


def _submit_vote(schedule: Schedule, task_id: int) -> None:
    task = next(task for task in schedule.manager.list_tasks(schedule.project) if task["id"] == task_id)
    schedule.team.submit(schedule.random.choice(schedule.team.crowd), task, schedule.job.votes[task_id][-1])


def _import_similar_tasks(schedule: Schedule, templates: list[Json], build_payload: Callable[[Json], Json]) -> None:
    """Import one task per template, with the same simulated votes and gold label."""
    schedule.manager.add_tasks(schedule.project, [build_payload(template) for template in templates])
    for template, task in zip(templates, schedule.manager.list_tasks(schedule.project)[-len(templates) :], strict=True):
        schedule.ledger.tasks[task["id"]] = strip_triage_fields(task)
        schedule.job.votes[task["id"]], schedule.job.gold[task["id"]] = (
            schedule.job.votes[template["id"]],
            schedule.job.gold[template["id"]],
        )
    schedule.webhooks.append("TASKS_CREATED")
