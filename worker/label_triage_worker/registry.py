"""The registry of connected projects, each with its last seen connection."""

from label_triage_worker.redis_context import Key, RedisContext

_PROJECT_KEYS = Key.STATUS_STORE, Key.CACHE_HEAD, Key.CACHE_TASKS, Key.CACHE_LOG, Key.CHECKED_TASKS, Key.UNCACHED_TASKS


def list_projects(redis_context: RedisContext) -> list[int]:
    """Return the ids of the registered projects, in ascending order."""
    return sorted(map(int, redis_context.redis.hkeys(redis_context.build_key(Key.PROJECTS))))


def get_connection_json(redis_context: RedisContext, project: int) -> bytes | None:
    """Return the last seen connection of `project`, or None if it is not registered."""
    return redis_context.redis.hget(redis_context.build_key(Key.PROJECTS), str(project))


def register_project(redis_context: RedisContext, project: int, text: str) -> bool:
    """Store the connection JSON `text` for `project`, and return whether the project was not registered before."""
    return bool(redis_context.redis.hset(redis_context.build_key(Key.PROJECTS), str(project), text))


def unregister_project(redis_context: RedisContext, project: int) -> None:
    """Unregister `project` and delete its cached state."""
    redis_context.redis.hdel(redis_context.build_key(Key.PROJECTS), str(project))
    redis_context.redis.unlink(*(redis_context.build_key(project, key) for key in _PROJECT_KEYS))
