"""State that the backend and the workers share through Redis. All of it can be rebuilt, so a loss only costs time."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from itertools import batched
from typing import TYPE_CHECKING, Any, cast

from redis import Redis
from redis.backoff import NoBackoff
from redis.exceptions import RedisError
from redis.retry import Retry

from label_triage.environment import Environment
from label_triage.errors import TriageError

if TYPE_CHECKING:
    from label_triage.features import Cache

LOCK_TTL_SECONDS = 10  # maximum time that a killed worker blocks a project; a live worker renews its lock
FEATURE_TTL_SECONDS = 6 * 3600  # Redis only relays feature vectors to the trainers' disk caches
MGET_BATCH_SIZE = 1000  # keys
PRIVATE_URL_FILE = "redis-url"
RECONCILE_LOCK = "route"  # the name of the lock that serialises the reconciliations of a project


class Key(StrEnum):
    """The names of the Redis keys, each with its data type."""

    PROJECTS = "projects"  # hash of connection JSON by project id
    PENDING_PROJECTS = "pending projects"  # set of project ids
    DUE_JOBS = "due"  # sorted set of "<job> <project>", scored by due time
    JOB_COUNTS = "jobs"  # hash by "<job> <outcome>"
    JOB_SECONDS = "job seconds"  # hash by job
    LLM_USAGE = "llm usage"  # hash of token counts by ledger id
    # Followed by further parts:
    HEARTBEATS = "heartbeats"  # sorted set of "<host> <pid>", scored by expiry time
    INTERVAL = "interval"  # exists until the interval ends
    LOCK = "lock"
    FEATURE = "feature"  # an entry of the feature cache
    # Preceded by a project id:
    STATUS_STORE = "store"  # hash
    CACHE_HEAD = "head"  # the task cache's revision, context and cursors
    CACHE_TASKS = "tasks"  # hash of task JSON by signed task id
    CACHE_LOG = "log"  # sorted set of signed task ids, scored by the revision of their last change
    CHECKED_TASKS = "checked tasks"  # set of the task ids that were looked up in the feature cache
    UNCACHED_TASKS = "uncached tasks"  # set of the task ids that await feature extraction
    ACTIVE = "active"  # exists while the project is not idle
    REPORT_COOLDOWN = "report cooldown"  # exists until the next report may start
    LLM_COOLDOWN = "llm cooldown"  # exists until the next LLM job may start
    MEDIA_ERROR = "media error"  # followed by a URL; the message of its last failed download


class BytesRedis(Redis):
    """A client that does not decode replies. The annotations narrow redis-py's `bytes | str` results to `bytes`."""

    get: Callable[[str], bytes | None]  # type: ignore[assignment]
    mget: Callable[[list[bytes]], list[bytes | None]]  # type: ignore[assignment]
    hget: Callable[[str, str], bytes | None]  # type: ignore[assignment]
    hgetall: Callable[[str], dict[bytes, bytes]]  # type: ignore[assignment]
    spop: Callable[[str, int], list[bytes]]  # type: ignore[assignment]
    zrangebyscore: Callable[[str, float, float], list[bytes]]  # type: ignore[assignment]
    transaction: Callable[..., Any]


class RedisContext:
    """The Redis repository of one Label Studio instance.

    Jobs use its methods. `registry`, `scheduler`, `heartbeat` and `cache_store` each build one structure on `redis`.
    """

    def __init__(self, environment: Environment, url: str, timeout: float = 30) -> None:
        self.environment = environment
        self.url = url
        try:
            client = BytesRedis.from_url(
                url, socket_connect_timeout=min(timeout, 2), socket_timeout=timeout, retry=Retry(NoBackoff(), 1)
            )
        except ValueError:
            raise TriageError("REDIS_URL must be an address such as redis://localhost:6379/0.") from None
        self.redis = cast("BytesRedis", client)

    def build_key(self, *parts: object) -> str:
        """Return the Redis key for `parts` in this Label Studio's namespace."""
        return ":".join(map(str, ("triage", self.environment.site, *parts)))

    def is_reachable(self) -> bool:
        """Return whether Redis responds to PING."""
        with suppress(RedisError):
            return bool(self.redis.ping())
        return False

    def get_store(self, project: int) -> RedisStore:
        """Return the status store of `project`."""
        return RedisStore(self.redis, self.build_key(project, Key.STATUS_STORE))

    def get_id_set(self, *name: object) -> IdSet:
        """Return the set of ids under the key `name`."""
        return IdSet(self.redis, self.build_key(*name))

    def get_value(self, *name: object) -> bytes | None:
        """Return the value of the key `name`, or None."""
        return self.redis.get(self.build_key(*name))

    def set_value(self, *name: object, ttl_seconds: float, value: str = "1", if_absent: bool = False) -> bool:
        """Set the key `name` for `ttl_seconds`, and return whether it was set."""
        return bool(self.redis.set(self.build_key(*name), value, nx=if_absent, px=max(int(ttl_seconds * 1000), 1)))

    def get_ttl_seconds(self, *name: object) -> float:
        """Return the time until the key `name` expires, or 0 if it does not exist."""
        return max(self.redis.pttl(self.build_key(*name)), 0) / 1000

    def record_job(self, job: str, outcome: str, seconds: float) -> None:
        """Add a job that has ended to the metrics."""
        self.redis.hincrby(self.build_key(Key.JOB_COUNTS), f"{job} {outcome}")
        self.redis.hincrbyfloat(self.build_key(Key.JOB_SECONDS), job, seconds)

    def shut_down_server(self) -> None:
        """Stop the Redis server, if it is running, without saving."""
        if self.is_reachable():
            self.redis.shutdown(nosave=True)

    def try_acquire_interval(self, seconds: float, *name: object) -> bool:
        """Return True to one caller per interval of `seconds` for the key `name`, across all hosts."""
        return self.set_value(Key.INTERVAL, *name, ttl_seconds=seconds, if_absent=True)

    @contextmanager
    def hold_lock(self, *name: object, wait: float = 0) -> Iterator[bool]:
        """Yield whether the lock was acquired in `wait` seconds. It is held until the block or the process ends."""
        lock = self.redis.lock(self.build_key(Key.LOCK, *name), timeout=LOCK_TTL_SECONDS, thread_local=False)
        if not lock.acquire(blocking_timeout=wait):
            yield False
            return
        released = threading.Event()

        def renew_lock() -> None:
            while not released.wait(LOCK_TTL_SECONDS / 4):
                with suppress(RedisError):  # a lost lock only lets two reconciliations overlap, which is safe
                    lock.reacquire()

        threading.Thread(target=renew_lock, daemon=True).start()
        try:
            yield True
        finally:
            released.set()
            with suppress(RedisError):
                lock.release()


def find_redis_context(environment: Environment, timeout: float = 30) -> RedisContext | None:
    """Return the context for REDIS_URL, else for the embedded Redis of a local `serve`, else None.

    The Redis server is not necessarily running.
    """
    if environment.redis_url:
        return RedisContext(environment, environment.redis_url.get_secret_value(), timeout)
    with suppress(FileNotFoundError):
        return RedisContext(environment, (environment.directory / PRIVATE_URL_FILE).read_text(), timeout)
    return None


@contextmanager
def hold_reconcile_lock(environment: Environment, project: int) -> Iterator[None]:
    """Hold the reconciliation lock of `project` if Redis is available, so the service repeats no write of a command.

    Duplicate writes would be safe, but would double the load on Label Studio.
    """
    with ExitStack() as stack:
        with suppress(RedisError):
            if redis_context := find_redis_context(environment):
                stack.enter_context(redis_context.hold_lock(RECONCILE_LOCK, project, wait=LOCK_TTL_SECONDS))
        yield


@dataclass(frozen=True)
class IdSet:
    """A Redis set of task or project ids."""

    _redis: BytesRedis
    _key: str

    def __len__(self) -> int:
        return self._redis.scard(self._key)

    def list_ids(self) -> list[int]:
        """Return the ids in ascending order."""
        return sorted(map(int, self._redis.smembers(self._key)))

    def add_ids(self, ids: Iterable[int]) -> int:
        """Add `ids`, which must not be empty, and return how many were new."""
        return self._redis.sadd(self._key, *ids)

    def remove_id(self, id_: int) -> None:
        """Remove `id_` if it is in the set."""
        self._redis.srem(self._key, id_)

    def pop_ids(self, max_count: int) -> list[int]:
        """Remove and return up to `max_count` arbitrary ids."""
        return list(map(int, self._redis.spop(self._key, max_count)))


@dataclass(frozen=True)
class RedisStore:
    """A project's status store, as one Redis hash."""

    _redis: BytesRedis
    _key: str

    def get(self, name: str) -> bytes | None:
        """Return the value of `name`, or None."""
        return self._redis.hget(self._key, name)

    def put(self, name: str, value: bytes) -> None:
        """Set `name` to `value`."""
        self._redis.hset(self._key, name, value)


class RelayedCache:
    """A feature cache on the local disk that relays new entries through Redis to workers on other hosts."""

    def __init__(self, redis_context: RedisContext, disk: Cache, relay: bool) -> None:
        self._redis, self._prefix = redis_context.redis, redis_context.build_key(Key.FEATURE, "").encode()
        self._disk, self._relay = disk, relay

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """Return the value of each key from disk, else from Redis, else None."""
        values = dict(zip(keys, self._disk.get_many(keys), strict=True))
        for batch in batched([key for key, value in values.items() if value is None], MGET_BATCH_SIZE, strict=False):
            relayed = zip(batch, self._redis.mget([self._prefix + key for key in batch]), strict=True)
            if fetched := {key: value for key, value in relayed if value is not None}:
                self._disk.put_many(fetched)
                values.update(fetched)
        return [values[key] for key in keys]

    def put_many(self, items: Mapping[bytes, bytes]) -> None:
        """Write `items` to disk, and to Redis if `relay` is set."""
        self._disk.put_many(items)
        if self._relay:
            with self._redis.pipeline(transaction=False) as pipeline:
                for key, value in items.items():
                    pipeline.set(self._prefix + key, value, ex=FEATURE_TTL_SECONDS)
                pipeline.execute()
