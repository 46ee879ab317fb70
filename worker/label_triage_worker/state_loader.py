"""Loading project state for commands, starting from the service's task cache if it exists, which is much faster."""

from collections.abc import Callable
from contextlib import suppress

from redis.exceptions import RedisError

from label_triage.controller.context_loader import read_context
from label_triage.controller.state import ProjectState
from label_triage.controller.status_store import DirectoryStore, ServiceStatus, read_service_status
from label_triage.controller.task_cache import TaskCache
from label_triage.studio.client import LabelStudioClient
from label_triage.studio.connection import Connection, require_connection
from label_triage_worker.cache_store import SharedTaskCache
from label_triage_worker.redis_context import find_redis_context


def load_cache(studio: LabelStudioClient, connection: Connection, progress: Callable[[int], None]) -> TaskCache:
    """Return an up-to-date task cache of the project. Nothing is written."""
    context = read_context(studio, connection, repair=False, allow_disconnected=not connection.connected)
    cache = TaskCache(studio, context)
    if connection.connected and (redis_context := find_redis_context(studio.environment)):
        with suppress(RedisError):
            if shared_cache := SharedTaskCache.load(redis_context, studio, connection.project):
                cache = shared_cache.cache
                cache.set_context(context)
    cache.load(progress)
    return cache


def read_state(
    studio: LabelStudioClient, project: int, progress: Callable[[int], None], *, allow_disconnected: bool = False
) -> tuple[ProjectState, ServiceStatus]:
    """Return the current state of `project`, and the status of the service and of `sync`. Nothing is written."""
    connection = require_connection(studio, project, allow_disconnected=allow_disconnected)
    directory_store = DirectoryStore(studio.environment.directory, project)
    service_status = read_service_status(directory_store)
    if redis_context := find_redis_context(studio.environment):
        with suppress(RedisError):
            service_status = read_service_status(directory_store, redis_context.get_store(project))
    return load_cache(studio, connection, progress).state, service_status
