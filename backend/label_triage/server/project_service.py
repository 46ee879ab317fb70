"""The dashboard's access to Redis and Label Studio."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from redis.exceptions import RedisError

from label_triage.controller.connector import change_settings
from label_triage.controller.status_store import read_service_status
from label_triage.errors import TriageError
from label_triage.reporting.export import export_labels
from label_triage.reporting.schemas import Overview
from label_triage.settings import Settings
from label_triage.studio.client import LabelStudioClient
from label_triage.studio.connection import require_connection
from label_triage_worker import registry
from label_triage_worker.redis_context import RedisContext
from label_triage_worker.scheduler import Job, request_job
from label_triage_worker.state_loader import read_state
from label_triage_worker.training_jobs import OVERVIEW_KEY


@contextmanager
def _translate_redis_errors() -> Iterator[None]:
    try:
        yield
    except RedisError:
        raise TriageError("Redis cannot be reached, so there are no figures: start it, or check REDIS_URL.") from None


class ProjectService:
    """The production implementation of DashboardService."""

    def __init__(self, redis_context: RedisContext, studio: LabelStudioClient) -> None:
        self._redis_context, self._studio = redis_context, studio

    def list_project_ids(self) -> list[int]:
        """Return the ids of the connected projects."""
        with _translate_redis_errors():
            return registry.list_projects(self._redis_context)

    def get_overview(self, project: int) -> Overview | None:
        """Return the stored overview with the current service status, which changes even when workers fail."""
        store = self._redis_context.get_store(project)
        with _translate_redis_errors(), suppress(ValidationError):
            stored = Overview.model_validate_json(store.get(OVERVIEW_KEY) or b"")
            return stored.model_copy(update={"service_status": read_service_status(store)})
        return None

    def export_labels(self, project: int, path: Path) -> None:
        """Write the current labels to `path`."""
        export_labels(read_state(self._studio, project, lambda _: None)[0], path)

    def change_settings(self, project: int, changes: Mapping[str, Any]) -> Settings:
        """Store `changes`, request a reconciliation and return the new settings."""
        settings = change_settings(self._studio, require_connection(self._studio, project), dict(changes)).settings
        with suppress(TriageError, RedisError):  # the change is stored; the periodic reconciliation applies it
            if overview := self.get_overview(project):
                overview = overview.with_settings(settings)
                self._redis_context.get_store(project).put(OVERVIEW_KEY, overview.model_dump_json().encode())
            request_job(self._redis_context, Job.CHECK, project)
        return settings
