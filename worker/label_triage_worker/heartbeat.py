"""Worker liveness tracking.

RQ's registry is too stale: it lists a dead non-forking worker for its job's whole timeout, and any other for over a
minute. Here each worker renews an entry from a thread, independently of its job. Timestamps come from Redis, so clock
skew between hosts has no effect.
"""

import math
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from redis.exceptions import RedisError

from label_triage_worker.redis_context import Key, RedisContext

HEARTBEAT_INTERVAL_SECONDS = 2
HEARTBEAT_TTL_SECONDS = 20


def get_live_hostnames(redis_context: RedisContext, role: str) -> list[str]:
    """Return one host name for each live worker of `role`, which is "router" or "trainer"."""
    redis = redis_context.redis
    members = redis.zrangebyscore(redis_context.build_key(Key.HEARTBEATS, role), redis.time()[0], math.inf)
    return [member.decode().rpartition(" ")[0] for member in members]


def remove_heartbeat(redis_context: RedisContext, role: str, pid: int | None) -> None:
    """Unregister the worker with `pid` on this host. If Redis is unreachable, the entry expires."""
    with suppress(RedisError):
        redis_context.redis.zrem(redis_context.build_key(Key.HEARTBEATS, role), _format_member(pid))


@contextmanager
def send_heartbeats(redis_context: RedisContext, role: str) -> Iterator[None]:
    """Register this process as a live worker of `role` until the block or the process ends."""
    key, stopped = redis_context.build_key(Key.HEARTBEATS, role), threading.Event()

    def renew_entry() -> None:
        while not stopped.is_set():
            with suppress(RedisError):
                now = redis_context.redis.time()[0]
                redis_context.redis.zadd(key, {_format_member(os.getpid()): now + HEARTBEAT_TTL_SECONDS})
                redis_context.redis.zremrangebyscore(key, 0, now - 1)
            stopped.wait(HEARTBEAT_INTERVAL_SECONDS)

    threading.Thread(target=renew_entry, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
        remove_heartbeat(redis_context, role, os.getpid())


def _format_member(pid: int | None) -> str:
    return f"{socket.gethostname()} {pid}"
