"""Simulated annotators and a simulated expert, who work through the real label stream."""

import time
from collections import Counter
from collections.abc import Callable, Sequence

from label_triage.questions import Answer
from tests.support.accounts import Account, Json
from tests.support.job import Job


class Team:
    """Each annotator holds a task open while the others take their turns, and gives its next recorded vote."""

    def __init__(self, job: Job, crowd: Sequence[Account], expert: Account, expert_project: int) -> None:
        self.job, self.crowd, self.expert, self.expert_project = job, crowd, expert, expert_project
        self.vote_counts: Counter[int] = Counter()  # votes, by task
        self.answered: list[int] = []  # by the expert, as ids of the originals
        self.served: list[int] = []
        self.skipped_ids: set[int] = set()  # tasks that everyone skips
        self.abandoned_count = 0  # tasks that a departed annotator left open
        self.open_tasks: dict[Account, Json] = {}
        self.on_submit: Callable[[Json], None] = lambda annotation: None

    def submit(self, annotator: Account, task: Json, answer: Answer | None) -> bool:
        """Submit `answer`, or a skip if it is None. Return whether an annotation was saved."""
        result = [] if answer is None else self.job.build_result(answer, task)
        if annotation := annotator.submit(task["id"], result, skip=answer is None):
            self.on_submit(annotation)
        return annotation is not None

    def run_annotator_turn(self, annotator: Account) -> bool:
        """Submit the open task and fetch the next. Return whether a task was served."""
        if task := self.open_tasks.pop(annotator, None):
            remaining_votes = (
                [] if task["id"] in self.skipped_ids else self.job.votes[task["id"]][self.vote_counts[task["id"]] :]
            )
            if self.submit(annotator, task, remaining_votes[0] if remaining_votes else None) and remaining_votes:
                self.vote_counts[task["id"]] += 1
        if task := annotator.fetch_next_task(self.job.project):
            self.open_tasks[annotator] = task
            self.served.append(task["id"])
        return task is not None

    def run_crowd_round(self) -> bool:
        """Run one turn per annotator. Return whether any was served a task."""
        return sum(map(self.run_annotator_turn, self.crowd)) > 0

    def run_expert_turn(self) -> bool:
        """Answer one task with its gold label. False if there is none."""
        if copy := self.expert.fetch_next_task(self.expert_project):
            if (source := copy["meta"].get("triage", {}).get("source_task")) is None:
                return False  # the simulated expert finds the gold label by this key, which a script has removed
            if self.submit(self.expert, copy, None if source in self.skipped_ids else self.job.gold.get(source)):
                self.answered.append(source)
        return copy is not None

    def run_until(
        self,
        is_finished: Callable[[], bool],
        idle_timeout_seconds: float = 600,
        on_round: Callable[[], None] = lambda: None,
    ) -> None:
        """Annotate until all are idle and `is_finished()`. Raise TimeoutError after `idle_timeout_seconds`."""
        last_active_time = time.monotonic()
        while True:
            if self.run_crowd_round() + self.run_expert_turn():
                last_active_time = time.monotonic()
            elif is_finished():
                return
            elif time.monotonic() - last_active_time > idle_timeout_seconds:
                raise TimeoutError(
                    f"Nobody has had a task for {idle_timeout_seconds:g} s, and the project is not finished."
                )
            else:
                time.sleep(0.5)
            on_round()
