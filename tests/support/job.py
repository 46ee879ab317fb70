"""A dataset imported as a Label Studio project."""

from pathlib import PurePosixPath
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from label_triage.questions import Answer, LabelSchema
from label_triage.replay.dataset import Dataset
from label_triage.snapshot import NO_ANSWER
from tests.support.accounts import Account, Json

TAGS = {"text": "Text", "image": "Image", "audio": "Audio", "numbers": "Table"}


class Job:
    """The project, with what its simulated annotators and experts will answer."""

    def __init__(self, manager: Account, recorded: Dataset, **settings: Any) -> None:
        self.manager, self.recorded, self.config = manager, recorded, build_label_config(recorded)
        self.form = LabelSchema.parse(self.config)
        self.project = manager.create_project(recorded.name[:50].ljust(3, "."), self.config, **settings)
        if any(content.url for content in recorded.contents[0]):
            addresses = [next(c.url for c in row if c.url) for row in recorded.contents]
            names = (f"{index}{PurePosixPath(address).suffix}" for index, address in enumerate(addresses))
            manager.upload_files(self.project, dict(zip(names, map(recorded.fetch, addresses), strict=True)))
        else:
            blank = dict.fromkeys({content.object_name for row in recorded.contents for content in row}, "")
            manager.add_tasks(
                self.project, [blank | {c.object_name: c.value for c in row} for row in recorded.contents]
            )
        self.tasks = sorted(task["id"] for task in manager.list_tasks(self.project, include="id"))
        self.votes: dict[int, list[Answer]] = {task: [] for task in self.tasks}
        for item, answer in zip(recorded.votes.task, recorded.votes.answer, strict=True):
            self.votes[self.tasks[item]].append(recorded.answers[answer])
        gold_pairs = ((task, gold) for task, gold in zip(self.tasks, recorded.gold, strict=True) if gold != NO_ANSWER)
        self.gold: dict[int, Answer] = {task: recorded.answers[gold] for task, gold in gold_pairs}

    def compute_accuracy(self, labels: dict[int, Answer]) -> float:
        """Return the accuracy of `labels` on the tasks that have a gold label."""
        scores = [self.form.is_correct(label, self.gold[task]) for task, label in labels.items() if task in self.gold]
        return sum(scores) / len(scores) if scores else float("nan")

    def compute_majority_labels(self, votes: int) -> dict[int, Answer]:
        """Return the labels aggregated from the first `votes` votes of each task."""
        return {task: self.form.aggregate(task_votes[:votes]) for task, task_votes in self.votes.items() if task_votes}

    def build_result(self, answer: Answer, task: Json) -> Json:
        """Return the annotation result that encodes `answer` for `task`."""
        return self.form.build_result(answer, task["data"])


def build_label_config(recorded: Dataset) -> str:
    """Return a label config for the objects and labels of the dataset."""
    view = Element("View")
    slots = {content.object_name: content.medium for row in recorded.contents for content in row}
    for slot, medium in slots.items():
        SubElement(view, TAGS[medium], name=slot, value=f"${slot}")
    parts = [part for answer in recorded.answers for part in (answer if isinstance(answer, list) else [answer])]
    spans = any(not isinstance(part, str) for part in parts)
    control = SubElement(view, "Labels" if spans else "Choices", name="label", toName=next(iter(slots)))
    if not spans and recorded.schema.classes is None:
        control.set("choice", "multiple")
    results = (entry["value"] for answer in recorded.answers for entry in recorded.schema.build_result(answer, {}))
    for name in sorted({name for value in results for name in value["labels" if spans else "choices"]}):
        SubElement(control, control.tag[:-1], value=name)
    return tostring(view, encoding="unicode")
