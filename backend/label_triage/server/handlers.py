"""ML backend handlers, independent of the web server. Each only reads Redis or enqueues a job."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from redis.exceptions import RedisError

from label_triage.studio.hooks import VOTE_EVENTS, compute_signature
from label_triage_worker import cache_store, registry
from label_triage_worker.redis_context import RedisContext
from label_triage_worker.scheduler import Job, request_job

REDIS_TIMEOUT_SECONDS = 0.2  # Label Studio calls webhooks within the annotator's request, with a 1 s timeout
# A next-task request immediately follows each submit, and is faster if it does not compete with our API requests.
VOTE_DELAY_SECONDS = 0.25
BACKEND_CHECK_DELAY_SECONDS = 2.0  # lets Label Studio finish the request in which it called the backend
# Project store key for the time of the last settings event. `doctor` triggers such an event to test webhook delivery.
LAST_SETTINGS_EVENT_KEY = "last settings event"


def handle_event(redis_context: RedisContext, event: str, project: int) -> None:
    """Request the job for a webhook `event`. If Redis is down, the periodic reconciliation catches up later."""
    with suppress(RedisError):
        if registry.get_connection_json(redis_context, project) is None:
            request_job(redis_context, Job.DISCOVER, delay=1)
        elif event in (*VOTE_EVENTS, "TASKS_CREATED"):
            request_job(redis_context, Job.ROUTE, project, VOTE_DELAY_SECONDS)
        elif event in ("TASKS_DELETED", "PROJECT_UPDATED", "START_TRAINING"):
            request_job(redis_context, Job.CHECK, project)
            redis_context.get_store(project).put(LAST_SETTINGS_EVENT_KEY, str(time.time()).encode())
            if event == "START_TRAINING":
                request_job(redis_context, Job.RETRAIN, project, delay=1)


def request_backend_check(redis_context: RedisContext, project: int) -> None:
    """Request a delayed check of the project's ML backend.

    Label Studio sends no event when it deletes a backend or stores its scores, but calls the backend just before.
    """
    with suppress(RedisError):
        if registry.get_connection_json(redis_context, project) is not None:
            request_job(redis_context, Job.CHECK_BACKEND, project, BACKEND_CHECK_DELAY_SECONDS)


def get_predictions(redis_context: RedisContext, project: int, ids: Sequence[int]) -> list[Any]:
    """Return for each task a prediction with its difficulty as the score, or an empty list if it has none yet.

    `result` is empty so that it does not bias the annotator's vote. `model_version` equals the one that /setup
    reports, so Label Studio never requests a task's prediction twice, and a null score would be permanent.
    """
    scores: dict[int, float | None] = {}
    with suppress(RedisError):
        cached_tasks = cache_store.read_tasks(redis_context, project, [task for task in ids if task > 0])
        scores = {task.id: task.decision.difficulty for task in cached_tasks if task.decision}
    request_backend_check(redis_context, project)
    prediction = {"result": [], "model_version": compute_signature(redis_context.environment)}
    return [[] if scores.get(task) is None else prediction | {"score": scores[task]} for task in ids]
