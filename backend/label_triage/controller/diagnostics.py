"""What keeps a project from advancing, each with its fix."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from label_triage.controller.availability import compute_departure_time, find_blocking_annotators
from label_triage.controller.context import Context
from label_triage.controller.counters import ProjectCounters
from label_triage.controller.seed_sample import find_unfinished_seed_tasks
from label_triage.controller.state import ProjectState
from label_triage.studio.formats import NewerFormatError
from label_triage.studio.hooks import describe_deleted_backend

MAX_LISTED_COUNT = 5  # task ids or emails in one message


def find_problems(state: ProjectState, counters: ProjectCounters, now: float) -> list[str]:
    """Return one sentence or two for each problem."""
    problems = [str(error)] if (error := find_format_error(state)) else []
    problems += _check_annotators(state, counters, now)
    return [
        *problems,
        *_check_seed(state, counters, now),
        *check_blind_audit(state.context),
        *_check_budget(state),
        *_check_experts(state),
        *_check_annotations(state),
        *_check_connection(state),
    ]


def find_format_error(state: ProjectState) -> NewerFormatError | None:
    """Return the error for the tasks whose record this release cannot read, if there are any."""
    task_ids = [task.id for task in state.tasks.values() if task.is_newer_format]
    return NewerFormatError(f"meta.triage of {_format_task_ids(task_ids)}") if task_ids else None


def _format_list(names: Iterable[object]) -> str:
    listed = list(map(str, names))
    more = f" and {len(listed) - MAX_LISTED_COUNT:,} more" if len(listed) > MAX_LISTED_COUNT else ""
    return ", ".join(listed[:MAX_LISTED_COUNT]) + more


def _format_task_ids(task_ids: Iterable[int]) -> str:
    distinct_ids = sorted(set(task_ids))
    return f"task{'s' * (len(distinct_ids) > 1)} {_format_list(distinct_ids)}"


def _get_member_names(context: Context, user_ids: Iterable[int]) -> list[str]:
    members = context.members
    return [members[user_id].email if user_id in members else str(user_id) for user_id in sorted(user_ids)]


def check_blind_audit(context: Context) -> Iterator[str]:
    """Return the problem of a lone member, unless the manager has set --audit 0."""
    settings = context.connection.settings
    if context.lone_member_id is None or not settings.audit:
        return
    (name,) = _get_member_names(context, [context.lone_member_id])
    consequence = "a target is routed for but stays not yet proved" if settings.targets else "accuracy has no bound"
    fix = "Invite a reviewer and name them in --experts" if settings.experts else "Invite a reviewer"
    yield (
        f"{name} is both the only annotator and the only reviewer, so there can be no blind audit, and {consequence}. "
        f"{fix}, and the audit starts."
    )


def _check_seed(state: ProjectState, counters: ProjectCounters, now: float) -> Iterator[str]:
    active_ids, optional_ids = counters.active_annotator_ids, counters.optional_annotator_ids
    if state.connection.seeded or not active_ids or not optional_ids:
        return
    tasks = find_unfinished_seed_tasks(state, counters, now)
    if tasks and all(active_ids <= task.annotator_ids for task in tasks):
        yield (
            f"The seed waits for {_format_list(_get_member_names(state.context, optional_ids))} to begin, for as long "
            "as the others have tasks. If they do not annotate this project, run `label-triage connect "
            f"{state.connection.project} --annotators {','.join(_get_member_names(state.context, active_ids))}`."
        )


def _check_annotators(state: ProjectState, counters: ProjectCounters, now: float) -> Iterator[str]:
    connection, annotator_count = state.connection, len(counters.annotator_ids)
    if counters.awaited_ids and not annotator_count:
        cause_and_fix = (
            "everyone in --annotators is excluded, removed or inactive. Change --annotators or --excluded."
            if state.settings.annotators
            else "every member is an expert, excluded or removed. "
            "Invite an annotator, or change --experts or --excluded."
        )
        yield f"{len(counters.awaited_ids):,} tasks wait for a vote, but {cause_and_fix}"
    elif connection.seed and not connection.seeded and annotator_count < connection.seed.votes:
        yield (
            f"Each seed task asks for {connection.seed.votes} different annotators and the team has {annotator_count}, "
            "so the seed ends once all have voted. Invite more annotators, or run "
            f"`label-triage connect {connection.project} --votes {max(annotator_count, 1)}`."
        )
    if blocking_ids := find_blocking_annotators(counters) - counters.optional_annotator_ids:
        names = _format_list(_get_member_names(state.context, blocking_ids))
        resume_time = max(compute_departure_time(counters, user_id) for user_id in blocking_ids)
        yield (
            f"The last annotator at work has no task left, and {len(counters.awaited_ids):,} tasks wait for {names}. "
            f"Triage goes on without their votes in {max(math.ceil((resume_time - now) / 60), 1):,} min; "
            "lower --patience to go on sooner."
        )


def _check_budget(state: ProjectState) -> Iterator[str]:
    if state.settings.budget is None:
        return
    # A task whose predictions may suffice is deferred with no vote requested.
    tasks = (task for task in state.tasks.values() if state.settings.min_votes or not state.get_model_votes(task))
    decisions = (task.decision for task in tasks if task.decision)
    if task_ids := [
        decision.task for decision in decisions if not decision.is_terminal and not decision.requested_votes
    ]:
        yield (
            f"The votes on {_format_task_ids(task_ids)} no longer count, and the budget cannot pay for new ones. "
            "Raise --budget, or count the excluded annotators again."
        )


def _check_experts(state: ProjectState) -> Iterator[str]:
    tasks = (state.tasks[task_id] for task_id in state.copies if task_id in state.tasks)
    open_count = sum(
        any(annotation.answer is not None for copy in state.get_copies(task) for annotation in copy.annotations)
        for task in tasks
        if state.get_expert_answer(task) is None
    )
    if open_count:
        cause = "is not listed in --experts" if state.settings.experts else "voted on the same task"
        yield (
            f"{open_count} tasks in the expert project were answered only by someone who {cause}, so they are still "
            "open. Ask an expert to answer them, or name your experts with --experts."
        )
    context = state.context
    if state.settings.experts and context.lone_member_id is None and not context.expert_ids - context.removed_ids:
        yield "Nobody in --experts is a member of the organisation any more, so no expert answers. Name another."


def _check_annotations(state: ProjectState) -> Iterator[str]:
    task_ids_by_warning = defaultdict(list)
    for task in state.tasks.values():
        for holder in task, *state.get_copies(task):
            for annotation in holder.annotations:
                for warning in () if annotation.is_stale else annotation.warnings:
                    task_ids_by_warning[warning].append(task.id)
    for warning, task_ids in sorted(task_ids_by_warning.items(), key=lambda pair: -len(pair[1])):
        yield f"There are {len(task_ids)} annotations with {warning}: see {_format_task_ids(task_ids)}."


def _check_connection(state: ProjectState) -> Iterator[str]:
    connection = state.connection
    if not connection.connected:
        yield f"Triage is disconnected. Resume it with `label-triage connect {connection.project}`."
        return
    if connection.settings.paused:
        yield f"Triage is paused. Resume it with `label-triage connect {connection.project} --no-paused`."
    if connection.backend is None and connection.backend_url:
        yield describe_deleted_backend(connection.project)
    if not connection.webhooks:
        yield (
            "Webhooks are off, so votes are noticed only by the service's timer or by `label-triage sync`. "
            f"`label-triage doctor {connection.project}` says why."
        )
