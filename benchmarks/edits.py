"""How many of a script's task edits are lost beside a busy service, on a real Label Studio.

python -m benchmarks.edits [--edit-count 2000] [--task-count 200]
"""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from tests.support.job import Job
from tests.support.servers import NO_MODELS, LabelStudio, TriageCli
from tests.support.team import Team
from tests.support.tickets import build_ticket_dataset

BURST_SIZE = 200  # edits, after which the script pauses so that the service starts writing again
PAUSE_SECONDS = 8


def main(edit_count: int = 2000, task_count: int = 200) -> None:
    with TemporaryDirectory() as directory, LabelStudio(Path(directory)) as server, ThreadPoolExecutor(1) as pool:
        manager, rng = server.manager, random.Random(0)
        *annotators, expert = (manager.invite_user(f"simulated{number}@example.com") for number in range(4))
        job = Job(manager, build_ticket_dataset(task_count))
        triage = TriageCli(server.url, server.token, Path(directory), LABEL_TRIAGE_CACHE=directory, **NO_MODELS)
        user_data = {task["id"]: task["data"] for task in manager.list_tasks(job.project)}
        with triage.serve():
            triage.run("connect", job.project, "--experts", expert.email)
            team = Team(job, annotators, expert, triage.status(job.project)["expert_project"])
            lost_count = 0
            for start in range(0, edit_count, BURST_SIZE):
                edited_ids = rng.sample(job.tasks, min(BURST_SIZE, task_count, edit_count - start))
                votes = pool.submit(lambda: [team.run_crowd_round() for _ in range(10)])
                time.sleep(PAUSE_SECONDS / 2)
                for task_id in edited_ids:
                    fields = {"data": user_data[task_id] | {"edit": start}, "meta": {"edit": start}}
                    manager.request_json("PATCH", f"/api/tasks/{task_id}/", fields)
                votes.result()
                time.sleep(PAUSE_SECONDS)
                edited = (task for task in manager.list_tasks(job.project) if task["id"] in edited_ids)
                lost_count += sum(
                    (task["data"].get("edit"), task["meta"].get("edit")) != (start, start) for task in edited
                )
                print(
                    f"{lost_count} of {start + len(edited_ids)} edits lost; {team.vote_counts.total()} votes",
                    flush=True,
                )


if __name__ == "__main__":
    typer.run(main)
