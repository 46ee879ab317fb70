"""The RQ entry point. Each job takes a name and a project id, and is idempotent."""

import time
from functools import cache, partial

from redis.exceptions import RedisError

from label_triage.controller.status_store import save_failure
from label_triage.environment import read_environment
from label_triage.errors import TriageError
from label_triage.logs import log_failure
from label_triage.studio.client import LabelStudioClient
from label_triage_worker import registry
from label_triage_worker.llm_jobs import run_labeling
from label_triage_worker.reconcile_jobs import RETRY_SECONDS, ReconcileJobs
from label_triage_worker.redis_context import RedisContext, find_redis_context
from label_triage_worker.scheduler import Job, request_job
from label_triage_worker.training_jobs import TrainingJobs


class Jobs:
    """The job dispatcher of one worker process, with the state that persists between jobs."""

    def __init__(self, redis_context: RedisContext, studio: LabelStudioClient) -> None:
        self._redis_context, self._studio = redis_context, studio
        self._reconcile_jobs = ReconcileJobs(redis_context, studio)

    def run(self, job: Job, project: int) -> None:
        """Run one job for `project`."""
        redis_context, start_time, outcome = self._redis_context, time.monotonic(), "done"
        try:
            self._dispatch_job(job, project)
        except RedisError as error:
            log_failure(TriageError(f"Redis failed ({type(error).__name__})."), job=job.value, project=project)
            return
        except Exception as error:
            outcome, message = "failed", log_failure(error, job=job.value, project=project)
            for affected_project in [project] if project else registry.list_projects(redis_context):
                save_failure(redis_context.get_store(affected_project), message)
            if job == Job.DISCOVER:
                request_job(redis_context, job, delay=RETRY_SECONDS)
        redis_context.record_job(job.value, outcome, time.monotonic() - start_time)

    def _dispatch_job(self, job: Job, project: int) -> None:
        create_training_jobs = partial(TrainingJobs, self._redis_context, self._studio, project)
        match job:
            case Job.ROUTE | Job.RESUME | Job.CHECK | Job.CHECK_BACKEND:
                self._reconcile_jobs.run(job, project)
            case Job.DISCOVER:
                self._reconcile_jobs.discover_projects()
            case Job.ADOPT:
                self._reconcile_jobs.adopt_project(project)
            case Job.TRAIN | Job.RETRAIN:
                create_training_jobs().run_training(job)
            case Job.PREPARE:
                create_training_jobs().prepare_features()
            case Job.EXTRACT:
                create_training_jobs().extract_features()
            case Job.REPORT:
                create_training_jobs().build_report()
            case Job.LABEL:
                run_labeling(self._redis_context, self._studio, project)


@cache
def _get_jobs() -> Jobs:
    if (redis_context := find_redis_context(read_environment())) is None:
        raise TriageError("REDIS_URL is not set.")
    return Jobs(redis_context, LabelStudioClient(redis_context.environment))


def run(name: str, project: int) -> None:
    """Run one job for `project`."""
    _get_jobs().run(Job(name), project)
