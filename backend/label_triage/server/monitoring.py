"""The readiness check and Prometheus metrics."""

import time
from collections.abc import Iterator
from contextlib import suppress

from fastapi import Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from label_triage.controller.status_store import read_service_status
from label_triage.errors import TriageError
from label_triage.studio.client import LabelStudioClient
from label_triage.studio.projects import read_token_owner_id
from label_triage_worker import registry
from label_triage_worker.redis_context import Key, RedisContext
from label_triage_worker.scheduler import ROLE_OF, get_queue, list_worker_hosts


def check_readiness(redis_context: RedisContext, studio: LabelStudioClient) -> dict[str, bool]:
    """Return whether each of Redis, Label Studio and the two worker types is available."""
    components = {"redis": redis_context.is_reachable(), "label_studio": False}
    components["router"] = components["redis"] and bool(list_worker_hosts(redis_context, "votes"))
    components["trainer"] = components["redis"] and bool(list_worker_hosts(redis_context, "train"))
    with suppress(TriageError):
        components["label_studio"] = bool(read_token_owner_id(studio))
    return components


class Metrics(Collector):
    """Collects request timings and the worker metrics stored in Redis."""

    def __init__(self, redis_context: RedisContext) -> None:
        self._redis_context, self._registry = redis_context, CollectorRegistry()
        self._registry.register(self)
        self.requests = Histogram(
            "label_triage_request_seconds", "Time to answer a call", ["route", "status"], registry=self._registry
        )

    def build_response(self) -> Response:
        """Return the metrics in Prometheus's text format."""
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics stored in Redis."""
        redis_context = self._redis_context
        yield GaugeMetricFamily(
            "label_triage_redis_up", "Whether Redis answers", is_redis_up := redis_context.is_reachable()
        )
        if not is_redis_up:
            return
        jobs = CounterMetricFamily("label_triage_jobs", "Jobs that have ended", labels=["job", "outcome"])
        seconds = CounterMetricFamily("label_triage_job_seconds", "Time spent in jobs", labels=["job"])
        for family, key in (jobs, Key.JOB_COUNTS), (seconds, Key.JOB_SECONDS):
            for labels, value in redis_context.redis.hgetall(redis_context.build_key(key)).items():
                family.add_metric(labels.decode().split(), float(value))
        queued = GaugeMetricFamily("label_triage_queued_jobs", "Jobs that wait for a worker", labels=["queue"])
        for name in ROLE_OF:
            queued.add_metric([name], get_queue(redis_context, name).count)
        backlog = GaugeMetricFamily("label_triage_backlog_tasks", "Tasks still to be written", labels=["project"])
        last_time = GaugeMetricFamily(
            "label_triage_last_time_seconds", "When it last happened", labels=["project", "what"]
        )
        for project in registry.list_projects(redis_context):
            service_status = read_service_status(redis_context.get_store(project))
            if service_status.last_pass:
                backlog.add_metric([str(project)], service_status.last_pass.backlog)
            for event, record in (
                ("pass", service_status.last_pass),
                ("training", service_status.training),
                ("error", service_status.failure),
            ):
                if record:
                    last_time.add_metric([str(project), event], record.time)
        yield from (jobs, seconds, queued, backlog, last_time)


class TimingMiddleware:
    """Times each request by route pattern, so that arbitrary paths add no time series."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Call the application, and record the time until its response starts."""
        start_time = time.perf_counter()

        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                self._metrics.requests.labels(route, message["status"]).observe(time.perf_counter() - start_time)
            await send(message)

        await self._app(scope, receive, send_and_record)
