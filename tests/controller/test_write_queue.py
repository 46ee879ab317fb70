from label_triage.controller.diff import WritePriority
from label_triage.controller.write_queue import RETRY_BACKOFF_SECONDS, SMALL_BACKLOG, WriteQueue


def build_queue(project, routes, annotated_ids=frozenset()):
    queue, task_ids = WriteQueue(project.state, str), [project.add_task() for _ in routes]
    for task_id, route in zip(task_ids, routes, strict=True):
        project.set_decision(task_id, route)
    queue.update(task_ids, annotated_ids)
    return queue


def test_tasks_are_queued_by_priority_and_an_annotated_one_stays_first(project):
    queue = build_queue(project, ["crowd", "expert", "expert", "expert"], annotated_ids={1, 4})
    queue.update([4], set())
    assert [queue.peek_task_ids(priority, 5) for priority in WritePriority] == [[4], [2, 3], [], [1]]
    assert not queue.missing_copy_ids  # until the route is stored


def test_a_failed_task_stays_out_until_its_backoff_is_over(project):
    queue = build_queue(project, ["expert", "expert"])
    queue.postpone_task(1, now=100)
    queue.update([1], set())
    assert (queue.task_count, queue.pop_due_retries(99 + RETRY_BACKOFF_SECONDS)) == (1, [])
    queue.update(queue.pop_due_retries(100 + RETRY_BACKOFF_SECONDS), set())
    assert queue.peek_task_ids(WritePriority.ROUTING, 5) == [1, 2]


def test_only_a_large_backlog_is_written_in_bulk_and_without_outdated_values(project):
    assert build_queue(project, ["crowd"] * SMALL_BACKLOG).pop_bulk_write(100) is None
    queue = build_queue(project, ["crowd"] * (SMALL_BACKLOG + 1))
    name, value, task_ids = queue.pop_bulk_write(100)
    assert (name, value, len(task_ids)) == ("triage_route", "crowd", SMALL_BACKLOG + 1)
    project.set_decision(task_ids[0], "expert")
    assert queue.filter_bulk_ids(name, value, task_ids) == task_ids[1:]
