"""The questions that an LLM can answer: their prompt text, JSON schema, and conversion of an answer to entries."""

import json
import re
from collections.abc import Iterator
from typing import Any, Protocol

from label_triage.errors import TriageError
from label_triage.questions.base import Entry, parse_number
from label_triage.questions.choice import Choice
from label_triage.questions.config import Tag, TaskData
from label_triage.questions.options import OptionPath, OptionTree
from label_triage.questions.regions import Regions
from label_triage.questions.registry import Question
from label_triage.questions.scale import Rating
from label_triage.questions.selection import Selection
from label_triage.questions.taxonomy import Taxonomy

JsonSchema = dict[str, Any]


class LlmQuestion(Protocol):
    """One question, with the options of one task."""

    description: str
    json_schema: JsonSchema

    def build_entries(self, value: Any) -> list[Entry]:
        """Return the result entries for the model's `value`. Raises one of PARSE_ERRORS if it is malformed."""


def build_object_schema(properties: dict[str, JsonSchema]) -> JsonSchema:
    """Return the schema of an object with exactly `properties`, as strict structured output requires."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def check_question(question: Question, control: Tag) -> None:
    """Raise TriageError unless an LLM can answer `question`, whose control tag is `control`."""
    question_type = question.question_type
    is_span = isinstance(question_type, Regions) and question_type.text_object_name and control.type == "labels"
    if question.repeaters:
        reason = "it is inside a Repeater"
    elif control.get("apiurl"):
        reason = "its options come from apiUrl"
    elif is_span or isinstance(question_type, Choice | Selection | Taxonomy | Rating):
        return
    else:
        reason = question_type.title
    raise TriageError(
        f"--llm cannot answer the question {question.name!r} ({reason}). It answers choices, ratings, taxonomies and "
        "labelled spans of plain text: leave this one out of --questions, or set --llm default."
    )


def build_question(question: Question, control: Tag, data: TaskData, texts: dict[str, str]) -> LlmQuestion:
    """Return `question`, which `check_question` accepts, for the task `data`. `texts` is by object name."""
    question_type = question.question_type
    if isinstance(question_type, Regions):
        object_name = question_type.text_object_name or ""
        return _SpanQuestion(control, data, object_name, texts.get(object_name, ""))
    if isinstance(question_type, Rating):
        return _RatingQuestion(control, question_type)
    assert isinstance(question_type, Choice | Selection | Taxonomy)
    return _OptionQuestion(control, data, question_type)


class _Options:
    """A control's options under the names that annotators see. A nested option is named "Parent > Child"."""

    def __init__(self, control: Tag, data: TaskData) -> None:
        paths = OptionTree(control).list_paths(data)
        parents = {path[:-1] for path in paths} if control.get_flag("leafsonly") else set()
        self._stored_paths = {" > ".join(path): stored for path, stored in paths.items() if path not in parents}
        if not self._stored_paths:
            raise TriageError(f"The task has no options for {control.name}.")
        hints = {tag.get("value"): tag.get("hint") for tag in _iter_option_tags(control)}
        self.json_schema: JsonSchema = {"type": "string", "enum": list(self._stored_paths)}
        self.listing = "".join(
            f"\n- {json.dumps(' > '.join(path), ensure_ascii=False)}"
            + (f": {hint}" if (hint := hints.get(path[-1])) else "")
            for path in paths
            if path not in parents
        )

    def get_stored_path(self, name: Any) -> OptionPath:
        """Return the path of the option `name`. Letter case and outer whitespace are ignored if that is unambiguous."""
        if name in self._stored_paths:
            return self._stored_paths[name]
        key = str(name).strip().casefold()
        (path,) = (path for other, path in self._stored_paths.items() if other.strip().casefold() == key)
        return path


def _iter_option_tags(parent: Tag) -> Iterator[Tag]:
    for tag in parent.find_descendants("choice", "label"):
        yield tag
        yield from _iter_option_tags(tag)


class _OptionQuestion:
    def __init__(self, control: Tag, data: TaskData, question_type: Choice | Selection | Taxonomy) -> None:
        self._options, self._question_type, self._data = _Options(control, data), question_type, data
        self._is_single = isinstance(question_type, Choice) or (
            isinstance(question_type, Taxonomy)
            and (control.get("maxusages") == "1" or (control.type == "choices" and control.get("choice") != "multiple"))
        )
        option_schema = self._options.json_schema
        # Without `maxItems`, a small model may repeat options until the output limit.
        list_schema = {"type": "array", "items": option_schema, "maxItems": len(option_schema["enum"])}
        self.json_schema = option_schema if self._is_single else list_schema
        lead = "exactly one of these options" if self._is_single else "a list of all of these options that apply"
        self.description = f"{lead}:{self._options.listing}"

    def build_entries(self, value: Any) -> list[Entry]:
        paths = sorted(set(map(self._options.get_stored_path, value if isinstance(value, list) else [value])))
        if self._is_single and len(paths) != 1:
            raise ValueError(f"expected one option, got {len(paths)}")
        answer = [list(path) if isinstance(self._question_type, Taxonomy) else path[-1] for path in paths]
        is_choice = isinstance(self._question_type, Choice)
        return self._question_type.build_entries(answer[0] if is_choice else answer, self._data)


class _RatingQuestion:
    def __init__(self, control: Tag, question_type: Rating) -> None:
        self._question_type = question_type
        self._ratings = range(1, int(parse_number(control.get("maxrating") or 5)) + 1)
        self.json_schema: JsonSchema = {"type": "integer", "enum": list(self._ratings)}
        self.description = f"a rating, as an integer from 1 (lowest) to {len(self._ratings)} (highest)."

    def build_entries(self, value: Any) -> list[Entry]:
        if (rating := parse_number(value)) not in self._ratings:
            raise ValueError(f"rating {rating} is out of range")
        return self._question_type.build_entries(rating, {})


class _SpanQuestion:
    def __init__(self, control: Tag, data: TaskData, object_name: str, text: str) -> None:
        self._options, self._text = _Options(control, data), text
        self._entry = {"from_name": control.name, "to_name": object_name, "type": "labels"}
        span_schema = build_object_schema({"text": {"type": "string"}, "label": self._options.json_schema})
        self.json_schema: JsonSchema = {"type": "array", "items": span_schema}
        self.description = (
            f'a list of the spans in the field "{object_name}", in order of appearance and with every repetition, '
            f'each as {{"text": an exact quotation, "label": its label}}. The labels are:{self._options.listing}'
        )

    def build_entries(self, value: Any) -> list[Entry]:
        """Omit a quotation that is not in the text. If none is, the answer is malformed and not "no spans"."""
        if not isinstance(value, list):
            raise TypeError(f"expected a list of spans, got {type(value).__name__}")
        labels: dict[tuple[int, int], str] = {}
        previous_end = 0
        for span in value:
            label = self._options.get_stored_path(span["label"])[-1]
            ranges = [item for item in find_quotation(self._text, span["text"]) if item not in labels]
            if ranges:
                selected = next((item for item in ranges if item[0] >= previous_end), ranges[0])
                labels[selected], previous_end = label, selected[1]
        if value and not labels:
            raise ValueError("no quotation is in the text")
        return [
            self._entry
            | {
                "id": f"{self._entry['from_name']}-{start}-{end}",
                "value": {"start": start, "end": end, "text": self._text[start:end], "labels": [label]},
            }
            for (start, end), label in sorted(labels.items())
        ]


def find_quotation(text: str, quotation: str) -> list[tuple[int, int]]:
    """Return the ranges of `quotation` in `text`. Whole words take precedence, and then the same letter case."""
    if not (pattern := r"\s+".join(map(re.escape, quotation.split()))):
        return []
    for candidate in rf"(?<!\w){pattern}(?!\w)", pattern:
        for flags in re.NOFLAG, re.IGNORECASE:
            if ranges := [match.span() for match in re.finditer(candidate, text, flags)]:
                return ranges
    return []
