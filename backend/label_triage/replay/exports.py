"""Builds a dataset from the tasks of a Label Studio export."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from lxml import etree

from label_triage.content import Content
from label_triage.errors import TriageError
from label_triage.ground_truth import StarState, find_expert_star
from label_triage.questions import Answer, LabelSchema
from label_triage.questions.registry import RELATIONS
from label_triage.replay.dataset import Dataset, index_answers, index_votes
from label_triage.replay.embeddings import add_embeddings
from label_triage.replay.export_tasks import JsonObject, as_list
from label_triage.replay.media_files import LocalMediaFetcher
from label_triage.replay.parse_warnings import format_parse_warnings
from label_triage.replay.predictions import DEFAULT_MODEL_NAME, Prediction, format_prediction_notes, index_predictions
from label_triage.replay.table_files import read_text
from label_triage.replay.tables import Table, extract_contents, format_cell

OWN_VERSION_PREFIX = "label-triage "  # of the model version of this service's own scores
DEFAULT_MAX_RATING = 5  # Label Studio's

# The controls whose config can be inferred from results: result type -> (control tag, child tag, object tag).
INFERABLE_CONTROLS = {
    "choices": ("Choices", "Choice", "Text"),
    "rating": ("Rating", "", "Text"),
    "labels": ("Labels", "Label", "Text"),
    "rectanglelabels": ("RectangleLabels", "Label", "Image"),
    "polygonlabels": ("PolygonLabels", "Label", "Image"),
}


def build_export_dataset(
    path: Path,
    tasks: Sequence[JsonObject],
    config_path: Path | None,
    tolerance: float | None,
    questions: Sequence[str] = (),
    embedding_field: str | None = None,
) -> Dataset:
    """Return the dataset of the validated `tasks`. Without `config_path`, the config is inferred from the results.

    Skips, drafts and an annotator's repeated annotations on a task are not votes.
    """
    notes: list[str] = []
    if config_path is None:
        try:
            config = _infer_config(path, tasks, notes, questions)
        except ValueError as error:  # lxml rejects control characters in attribute values
            raise TriageError(f"{path} has a control name or a label that is not valid in XML: {error}.") from None
        schema = LabelSchema.parse(config, questions, tolerance)
        contents = _infer_contents(path, tasks, notes, embedding_field)
    else:
        schema = LabelSchema.parse(read_text(config_path), questions, tolerance)
        contents = [schema.extract_contents(task["data"]) for task in tasks]
    if embedding_field:
        rows = [{key: value for key, value in task["data"].items() if _is_content_field(key)} for task in tasks]
        add_embeddings(contents, rows, embedding_field, str(path))

    star_indices = [find_expert_star(list(map(_get_star_state, task["annotations"]))) for task in tasks]
    if star_count := sum(index is not None for index in star_indices):
        notes.append("Annotations marked as ground truth are used as gold labels, not as votes.")
    gold = [_parse_gold_field(schema, task, f"{path}, task {task['id']}") for task in tasks]
    item_indices, annotator_names, vote_answers, prefills, lead_times = [], [], [], [], []
    for task_index, task in enumerate(tasks):
        for annotation_index, annotation in enumerate(task["annotations"]):
            if (answer := schema.parse_result(annotation["result"], task["data"])) is None:
                continue
            if annotation_index == star_indices[task_index]:
                gold[task_index] = answer
            else:
                item_indices.append(task_index)
                annotator_names.append(annotation["completed_by"])
                prefills.append(_parse_prefill(schema, task, annotation))
                lead_times.append(annotation.get("lead_time"))
                vote_answers.append(answer)
    if not vote_answers:
        raise TriageError(f"No annotation in {path} answers the question. Check that the config is this project's.")
    predictions = _parse_predictions(schema, tasks, notes)
    answers, indices = index_answers(schema, [*vote_answers, *prefills, *gold, *(row.answer for row in predictions)])
    vote_indices, prefill_indices, gold_indices, prediction_indices = np.split(
        indices, np.cumsum([len(vote_answers), len(prefills), len(gold)])
    )
    annotators, votes = index_votes(item_indices, annotator_names, vote_indices, prefill_indices, lead_times)
    if ignored_count := sum(len(task["annotations"]) for task in tasks) - len(votes.task) - star_count:
        notes.append(
            f"Ignored {ignored_count:,} annotations that repeat an annotator's vote or do not answer the question."
        )
    warnings = (
        (format_cell(task["id"]), warning)
        for task in tasks
        for annotation in task["annotations"]
        for warning in schema.find_warnings(annotation["result"], task["data"])
    )
    notes += format_parse_warnings(warnings, "task")
    fetcher = LocalMediaFetcher(path if path.is_dir() else path.parent)
    return Dataset(
        name=path.name,
        schema=schema,
        item_ids=[format_cell(task["id"]) for task in tasks],
        contents=contents,
        fetch=fetcher,
        namespace=fetcher.namespace,
        answers=answers,
        annotators=annotators,
        votes=votes,
        gold=gold_indices,
        notes=tuple(notes),
        model_votes=index_predictions(predictions, prediction_indices),
    )


def _list_predictions(task: JsonObject) -> list[JsonObject]:
    """Return the user's predictions that the export gives in full: those shown as pre-fills, then the task's."""
    predictions = [annotation.get("prediction") for annotation in task["annotations"]] + task["predictions"]
    return [
        prediction
        for prediction in predictions
        if isinstance(prediction, dict)
        and isinstance(prediction.get("result"), list)
        and not str(prediction.get("model_version")).startswith(OWN_VERSION_PREFIX)
    ]


def _parse_prefill(schema: LabelSchema, task: JsonObject, annotation: JsonObject) -> Answer | None:
    parent_id = annotation.get("parent_prediction")
    for prediction in _list_predictions(task):
        if prediction is annotation.get("prediction") or (parent_id is not None and prediction.get("id") == parent_id):
            return schema.parse_result(prediction["result"], task["data"])
    return None


def _parse_predictions(schema: LabelSchema, tasks: Sequence[JsonObject], notes: list[str]) -> list[Prediction]:
    predictions = [
        Prediction(
            index,
            format_cell(prediction.get("model_version")) or DEFAULT_MODEL_NAME,
            schema.parse_result(prediction["result"], task["data"]),
            prediction["score"] if isinstance(prediction.get("score"), int | float) else math.nan,
        )
        for index, task in enumerate(tasks)
        for prediction in _list_predictions(task)
    ]
    notes += format_prediction_notes(predictions)
    if id_count := sum(isinstance(prediction, int) for task in tasks for prediction in task["predictions"]):
        notes.append(f"The export lists {id_count:,} predictions by id alone; only those shown as pre-fills can vote.")
    return predictions


def _get_star_state(annotation: JsonObject) -> StarState:
    return StarState(is_starred=bool(annotation.get("ground_truth")), is_imported=annotation.get("updated_by") is None)


def _parse_gold_field(schema: LabelSchema, task: JsonObject, location: str) -> Answer | None:
    if not (cell := format_cell(task["data"].get("gold"))):
        return None
    if (answer := schema.parse_cell(cell, format_cell(task["data"].get("text")))) is None:
        raise TriageError(f"{location}: the gold field is {cell[:60]!r}, which is not an answer to the question.")
    return answer


def _collect_result_entries(tasks: Sequence[JsonObject]) -> list[JsonObject]:
    return [entry for task in tasks for annotation in task["annotations"] for entry in annotation["result"]]


def _infer_config(path: Path, tasks: Sequence[JsonObject], notes: list[str], questions: Sequence[str]) -> str:
    """Return a labelling config for the INFERABLE_CONTROLS in the results. Appends a note for each other control."""
    # (control name, object name, result type) -> the labels of each result entry
    selections: dict[tuple[str, str, str], list[list[Any]]] = defaultdict(list)
    for entry in _collect_result_entries(tasks):
        result_type, value = str(entry.get("type")), entry.get("value")
        if "from_name" in entry and isinstance(value, dict):
            key = str(entry["from_name"]), str(entry.get("to_name")), result_type
            selections[key].append(as_list(value.get(result_type, [])))
    if not selections:
        raise TriageError(f"{path} has no submitted annotations, so there is nothing to replay.")
    control_names = sorted({name for name, _, _ in selections})
    inferable_names = {name for name, _, result_type in selections if result_type in INFERABLE_CONTROLS}
    for question in questions:
        if question not in control_names and question != RELATIONS:
            listed_names = ", ".join(control_names)
            raise TriageError(f"--questions names {question!r}, which is not a control; {path} has {listed_names}.")
        if question in control_names and question not in inferable_names:
            raise TriageError(f"--questions names {question!r}, which needs the project's config. Pass --config.")
    view, object_names = etree.Element("View"), set()
    for (name, object_name, result_type), label_lists in sorted(selections.items()):
        if result_type not in INFERABLE_CONTROLS:
            notes.append(f"{name} ({result_type}) is ignored. Pass the project's config with --config to include it.")
            continue
        control_tag, child_tag, object_tag = INFERABLE_CONTROLS[result_type]
        if object_name not in object_names:
            object_names.add(object_name)
            etree.SubElement(view, object_tag, name=object_name, value=f"${object_name}")
        control = etree.SubElement(view, control_tag, name=name, toName=object_name)
        if control_tag == "Rating":
            ratings = [rating for ratings in label_lists for rating in ratings if isinstance(rating, int)]
            control.set("maxRating", str(max([DEFAULT_MAX_RATING, *ratings])))
            continue
        if max(map(len, label_lists)) > 1:
            control.set("choice", "multiple")
        labels = {str(label) for label_list in label_lists for label in label_list}
        if control_tag == "Choices" and (len(selections) == 1 or set(questions) == {name}):
            # The gold field answers this question, and may contain a class that has no vote.
            gold_cells = (task["data"].get("gold") for task in tasks)
            labels |= {label for cell in gold_cells if cell and isinstance(cell, str) for label in cell.split("|")}
        for label in sorted(labels):
            etree.SubElement(control, child_tag, value=label)
    if not object_names:
        raise TriageError(f"Cannot infer the questions in {path} from its results. Pass the config with --config.")
    return etree.tostring(view, encoding="unicode")


def _is_content_field(field: str) -> bool:
    return field != "gold" and not field.startswith("triage_")


def _infer_contents(
    path: Path, tasks: Sequence[JsonObject], notes: list[str], embedding_field: str | None
) -> list[list[Content]]:
    """Return the contents of the data fields that the results' `to_name` matches, or of all fields if none matches."""
    fields = {key for task in tasks for key in task["data"] if _is_content_field(key) and key != embedding_field}
    visible_fields = sorted(fields & {str(entry.get("to_name")) for entry in _collect_result_entries(tasks)} or fields)
    if len(fields) > 1:
        notes.append(f"Annotators are assumed to have seen {', '.join(visible_fields[:10])}. If not, pass --config.")
    columns = {field: [format_cell(task["data"].get(field)) for task in tasks] for field in visible_fields}
    return extract_contents(Table(str(path), columns, range(1, len(tasks) + 1)), visible_fields)
