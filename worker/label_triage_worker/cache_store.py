"""A task cache shared through Redis, so that trainers, other routers and commands need not list the tasks again."""

import math
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import batched
from typing import Any

from pydantic import TypeAdapter, ValidationError

from label_triage.controller.context import Context
from label_triage.controller.task import Task
from label_triage.controller.task_cache import Cursor, TaskCache
from label_triage.studio.client import LabelStudioClient
from label_triage.studio.formats import FORMAT
from label_triage_worker.redis_context import Key, RedisContext

BATCH_SIZE = 2000


@dataclass(frozen=True)
class Head:
    """The revision, context and cursors of a saved task cache."""

    release: str  # a task cache saved by another release is reloaded from Label Studio
    epoch: str  # changes on every full write of the task cache
    version: int
    context: Context
    crowd: Cursor
    expert: Cursor


_HEAD_ADAPTER, _TASK_ADAPTER = TypeAdapter(Head), TypeAdapter(Task)
_RELEASE = f"{version('label-triage')} {FORMAT}"


def read_head(redis_context: RedisContext, project: int) -> Head | None:
    """Return the saved head of `project`, or None if it is missing, invalid or from another release."""
    return _parse_head(redis_context.get_value(project, Key.CACHE_HEAD))


def _parse_head(text: bytes | None) -> Head | None:
    try:
        head = _HEAD_ADAPTER.validate_json(text or b"")
    except ValidationError:
        return None
    return head if head.release == _RELEASE else None


def read_tasks(redis_context: RedisContext, project: int, ids: Sequence[int]) -> list[Task]:
    """Return the saved tasks among `ids`."""
    texts = redis_context.redis.hmget(redis_context.build_key(project, Key.CACHE_TASKS), ids) if ids else []
    return [_TASK_ADAPTER.validate_json(text) for text in texts if text]


class SharedTaskCache:
    """A task cache with its revision in the saved change log. Expert tasks are stored under their negated ids."""

    def __init__(self, redis_context: RedisContext, cache: TaskCache) -> None:
        self.cache = cache
        self._redis_context = redis_context
        self._project = cache.state.connection.project
        self._head_key, self._tasks_key, self._log_key = (
            redis_context.build_key(self._project, name) for name in (Key.CACHE_HEAD, Key.CACHE_TASKS, Key.CACHE_LOG)
        )
        self._revision: tuple[str, int] | None = None

    @classmethod
    def load(cls, redis_context: RedisContext, studio: LabelStudioClient, project: int) -> SharedTaskCache | None:
        """Return the saved task cache of `project`, or None if there is no consistent one."""
        if (head := read_head(redis_context, project)) is None:
            return None
        loaded = cls(redis_context, TaskCache(studio, head.context))
        return loaded if loaded.pull_changes() and loaded._revision else None

    def pull_changes(self) -> bool:
        """Apply the changes that other processes have saved. Return False if the saved cache has a different epoch."""
        head = read_head(self._redis_context, self._project)
        if head is None or self._revision == (head.epoch, head.version):
            return True
        if self._revision and self._revision[0] != head.epoch:
            return False
        redis, cache = self._redis_context.redis, self.cache
        first_version = self._revision[1] + 1 if self._revision else 0
        signed_ids = map(int, redis.zrangebyscore(self._log_key, first_version, math.inf))
        cache.state.context = head.context
        for batch in batched(signed_ids, BATCH_SIZE, strict=False):
            for signed_id, text in zip(batch, redis.hmget(self._tasks_key, batch), strict=True):
                project_cache = cache.crowd if signed_id > 0 else cache.expert
                if text:
                    cache.put_task(project_cache, _TASK_ADAPTER.validate_json(text))
                else:
                    cache.remove_task(project_cache, abs(signed_id))
            cache.clear_unshared_ids(map(abs, batch))
        cache.crowd.cursor, cache.expert.cursor = head.crowd, head.expert
        self._revision = (head.epoch, head.version)
        return (
            latest_head := read_head(self._redis_context, self._project)
        ) is not None and latest_head.epoch == head.epoch

    def push_changes(self) -> bool:
        """Save the changed tasks, or all tasks if Redis has another revision. Return whether any task was saved."""
        self._revision, saved_count = self._redis_context.redis.transaction(
            self._write, self._head_key, value_from_callable=True
        )
        self.cache.clear_unshared_ids(self.cache.unshared_ids)
        return bool(saved_count)

    def _write(self, pipeline: Any) -> tuple[tuple[str, int], int]:
        stored_head, cache = _parse_head(pipeline.get(self._head_key)), self.cache
        is_full_write = stored_head is None or (stored_head.epoch, stored_head.version) != self._revision
        epoch, sequence_number = (
            (uuid.uuid4().hex, 1) if is_full_write or not self._revision else (self._revision[0], self._revision[1] + 1)
        )
        pipeline.multi()
        if is_full_write:
            pipeline.unlink(self._tasks_key, self._log_key)
        task_ids = [*cache.crowd.tasks, *cache.expert.tasks] if is_full_write else list(cache.unshared_ids)
        self._write_tasks(pipeline, task_ids, sequence_number)
        head = Head(_RELEASE, epoch, sequence_number, cache.state.context, cache.crowd.cursor, cache.expert.cursor)
        pipeline.set(self._head_key, _HEAD_ADAPTER.dump_json(head))
        return (epoch, sequence_number), len(task_ids)

    def _write_tasks(self, pipeline: Any, task_ids: Iterable[int], sequence_number: int) -> None:
        crowd, expert = self.cache.crowd.tasks, self.cache.expert.tasks
        for batch in batched(task_ids, BATCH_SIZE, strict=False):
            tasks = {-id_ if id_ in expert else id_: expert.get(id_) or crowd.get(id_) for id_ in batch}
            if texts := {
                key: _TASK_ADAPTER.dump_json(task, exclude_defaults=True) for key, task in tasks.items() if task
            }:
                pipeline.hset(self._tasks_key, mapping=texts)
            deleted_keys = [signed_id for key, task in tasks.items() if task is None for signed_id in (key, -key)]
            if deleted_keys:
                pipeline.hdel(self._tasks_key, *deleted_keys)
            pipeline.zadd(self._log_key, dict.fromkeys([*texts, *deleted_keys], sequence_number))
