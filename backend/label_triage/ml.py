"""The ML backend for `label-studio-ml start`, version 1.0.9 or 2. `label-triage worker` runs the jobs."""

from functools import cache
from typing import Any

from flask import request  # type: ignore[import-not-found]
from label_studio_ml.api import _server
from label_studio_ml.model import LabelStudioMLBase

from label_triage.environment import read_environment
from label_triage.errors import TriageError
from label_triage.server import handlers
from label_triage.studio.hooks import PROJECT_HEADER, is_own_version
from label_triage_worker.redis_context import RedisContext, find_redis_context


@cache
def _get_redis_context() -> RedisContext:
    if (redis_context := find_redis_context(read_environment(), handlers.REDIS_TIMEOUT_SECONDS)) is None:
        raise TriageError("REDIS_URL is not set: give `label-studio-ml start` the same one as `label-triage worker`.")
    return redis_context


class TriageModel(LabelStudioMLBase):  # type: ignore[misc]
    """A stateless model: version 1.0.9 shares one instance among projects, and version 2 creates one per request."""

    def __init__(self, project_id: str | None = None, **_: Any) -> None:
        # Omit the token that /setup passes, and the project's config, which the base class may fail to parse.
        super().__init__(label_config="<View/>")
        _get_redis_context()  # makes a missing variable fail /setup, and therefore `connect`

    def predict(self, tasks: list[dict[str, Any]], **_: Any) -> list[Any]:
        """Return the predictions for `tasks`, which Label Studio always takes from a single project.

        Label Studio deduplicates by the model version that label-studio-ml reports, which differs from this
        service's, so tasks that already have a score get an empty result.
        """
        results = (
            handlers.get_predictions(_get_redis_context(), tasks[0]["project"], [task["id"] for task in tasks])
            if tasks
            else []
        )
        versions = (
            (prediction.get("model_version") or "" for prediction in task.get("predictions", ())) for task in tasks
        )
        return [
            [] if any(map(is_own_version, task_versions)) else result
            for task_versions, result in zip(versions, results, strict=True)
        ]


def handle_webhook() -> tuple[dict[str, str], int]:
    """Handle a webhook request. The project id is in PROJECT_HEADER or, for START_TRAINING, in the payload."""
    try:
        event = request.json["action"]
        project_id = int(request.headers.get(PROJECT_HEADER) or request.json["project"]["id"])
    except KeyError, TypeError, ValueError:
        return {"error": f"Expected `action` in the body, and {PROJECT_HEADER} or `project.id`."}, 400
    handlers.handle_event(_get_redis_context(), event, project_id)
    return {"status": "ok"}, 200


# No model method receives every event. Version 2's view drops TASKS_CREATED, TASKS_DELETED, ANNOTATIONS_DELETED and
# PROJECT_UPDATED, and fails on a webhook with no payload; 1.0.9's forks for each event and hides the headers.
_server.view_functions["webhook"] = handle_webhook
