"""The label schema: the questions of a labelling config that count, and operations on a task's whole answer."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, Self

from label_triage.content import Content
from label_triage.errors import TriageError
from label_triage.questions.base import (
    PARSE_ERRORS,
    Answer,
    Entry,
    ParseContext,
    QuestionType,
    aggregate_optional,
    dump_answer,
    find_medoid,
)
from label_triage.questions.config import (
    MAX_REPEATS,
    Binding,
    Tag,
    TaskData,
    expand_repeaters,
    get_index_flag,
    parse_config,
    substitute_indices,
)
from label_triage.questions.objects import ContentExtractor
from label_triage.questions.regions import Regions
from label_triage.questions.registry import RELATIONS, Question, classify_controls
from label_triage.questions.shape import REPAIR_WARNINGS

MAX_CONTROLS = 1_000  # per config; an input limit


class LabelSchema:
    """The questions of a project. An Answer is the only question's answer, or else a dict by question name."""

    def __init__(self, root: Tag, selected_names: Sequence[str] = (), tolerance: float | None = None) -> None:
        if sum(1 for tag, _ in root.iter_tags() if tag.get("toname")) > MAX_CONTROLS:
            raise TriageError(f"The labelling config has more than {MAX_CONTROLS} controls; split the project.")
        self._root = root
        self._classification = classify_controls(root, selected_names, tolerance)
        self._questions = {question.name: question for question in self._classification.questions}
        self._unrepeated_indices = {
            q.name: index for index, q in enumerate(self._questions.values()) if not q.repeaters
        }
        self._validate_selection(selected_names)
        self._content_extractor = ContentExtractor(root)
        self._has_relations = any(root.find_descendants("relations"))
        self._include_relations = not selected_names or RELATIONS in selected_names

        @lru_cache(maxsize=MAX_REPEATS)
        def get_clones(binding: Binding) -> dict[str, Question]:
            """Return the questions of the Repeater clone that `binding` identifies, by name."""
            classification = classify_controls(
                root.clone_with_binding(binding),
                [substitute_indices(name, binding) for name in selected_names],
                tolerance,
            )
            return {question.name: question for question in classification.questions}

        self._get_clones = get_clones
        first_question, *other_questions = self._questions.values()
        self.question_type: QuestionType | None = (
            None if other_questions or first_question.repeaters else first_question.question_type
        )
        """The type of the only question, or None if an Answer is a dict by question name."""
        self.classes = self.question_type.classes if self.question_type else None
        """The class names in config order if the only question has fixed classes, and otherwise None."""

    @classmethod
    def parse(cls, config: str, selected_names: Sequence[str] = (), tolerance: float | None = None) -> Self:
        """Parse the XML `config`, or raise TriageError.

        `selected_names` lists the controls that count; if it is empty, all but comment fields do. `tolerance` overrides
        the default of every question type.
        """
        return cls(parse_config(config), selected_names, tolerance)

    @classmethod
    def from_single_choice(cls, classes: Sequence[str]) -> Self:
        """Return the schema of a dataset whose cells are class names."""
        schema = cls(_build_dataset_config("Choices", "Choice", classes))
        if len(classes) == 1:  # a Choices control with one option is parsed as a checkbox
            raise TriageError(f"Every label is {classes[0]!r}; a question needs at least two classes.")
        return schema

    @classmethod
    def from_multiple_choice(cls, classes: Sequence[str], tolerance: float | None = None) -> Self:
        """Return the schema of a dataset whose cells are class names joined by `|`."""
        return cls(_build_dataset_config("Choices", "Choice", classes, choice="multiple"), tolerance=tolerance)

    @classmethod
    def from_span_labels(cls, labels: Sequence[str], tolerance: float | None = None) -> Self:
        """Return the schema of a dataset whose cells are JSON lists of [start, end, label]."""
        return cls(_build_dataset_config("Labels", "Label", labels), tolerance=tolerance)

    def _validate_selection(self, selected_names: Sequence[str]) -> None:
        controls, unsupported = self._classification.controls, self._classification.unsupported_reasons
        for name in selected_names:
            if name in unsupported:
                raise TriageError(f"--questions names {name!r}, which cannot count: {unsupported[name]}.")
            if name not in controls and name != RELATIONS:
                known_names = ", ".join(controls) or "none"
                raise TriageError(f"--questions names {name!r}, which is not a control; the config has {known_names}.")
        if not self._questions:
            reasons = "".join(f" ({name}: {reason})" for name, reason in unsupported.items())
            raise TriageError(f"The labelling config asks nothing to triage{reasons}; add a control such as <Choices>.")

    def describe_questions(self) -> list[str]:
        """Return one line for each question that counts, each excluded control and each unsupported control."""
        lines = []
        for question in self._questions.values():
            question_type = question.question_type
            notes = [question_type.title]
            if other_controls := [name for name in question.controls if name != question.name]:
                notes.append("with " + ", ".join(other_controls))
            if question.conditions:
                notes.append("when shown")
            if question_type.tolerance:
                notes.append(f"tolerance {question_type.tolerance:g}")
            lines.append(f"{question.name} counts: {'; '.join(notes)}.")
        if self._has_relations:
            lines.append(
                f"{RELATIONS} count between regions of one object; those between objects are not supported."
                if self._include_relations
                else f"{RELATIONS} do not count: they are not in --questions."
            )
        excluded, unsupported = self._classification.exclusion_reasons, self._classification.unsupported_reasons
        lines += [f"{name} does not count: {reason}." for name, reason in excluded.items()]
        return lines + [f"{name} is not supported: {reason}." for name, reason in unsupported.items()]

    def extract_contents(self, data: TaskData) -> list[Content]:
        """Return the contents of the task `data` that the config displays to annotators."""
        return self._content_extractor.extract_contents(data)

    def parse_result(self, result: list[Entry], data: TaskData) -> Answer | None:
        """Return the answer in an annotation's `result`, or None if it is not a vote. Malformed parts are omitted."""
        return self._parse_result(result, ParseContext(self._content_extractor.get_visible_data(data)))

    def find_warnings(self, result: list[Entry], data: TaskData) -> list[str]:
        """Return what `parse_result` repairs or omits, as sorted phrases that can follow "annotations with"."""
        context = ParseContext(self._content_extractor.get_visible_data(data))
        self._parse_result(result, context)
        return sorted(context.warnings)

    def repair_result(self, result: list[Entry], data: TaskData) -> list[Entry]:
        """Return `result` with its regions normalised and clipped, including those of controls that do not count.

        A region that is wholly out of bounds is dropped with its labels, per-region answers and relations. Every
        other entry is returned as it is, in order. `result` is not modified.
        """
        data = self._content_extractor.get_visible_data(data)
        indices_by_control: defaultdict[str, list[int]] = defaultdict(list)
        for entry_index, entry in enumerate(result):
            if isinstance(entry, dict) and isinstance(entry.get("from_name"), str):
                indices_by_control[entry["from_name"]].append(entry_index)
        repaired: dict[int, Entry | None] = {}
        for question in self._unfiltered_schema._iter_task_questions(data):
            if isinstance(question.question_type, Regions):
                indices = [i for name in question.controls for i in indices_by_control[name]]
                repaired |= zip(
                    indices, question.question_type.repair_entries([result[i] for i in indices], data), strict=True
                )
        dropped_ids = {str(result[i]["id"]) for i, entry in repaired.items() if entry is None and "id" in result[i]}
        dropped_ids -= {str(entry.get("id")) for entry in repaired.values() if entry}
        return [
            repaired.get(i) or entry
            for i, entry in enumerate(result)
            if repaired.get(i, True) and not _refers_to_region(entry, dropped_ids)
        ]

    @cached_property
    def _unfiltered_schema(self) -> LabelSchema:
        """The same config with every supported control counted."""
        controls, unsupported = self._classification.controls, self._classification.unsupported_reasons
        return LabelSchema(self._root, [name for name in controls if name not in unsupported])

    def _parse_result(self, result: Any, context: ParseContext) -> Answer | None:
        if not isinstance(result, list):
            context.warnings.add("a result that is not a list")
            return None
        entries_by_control: defaultdict[str, list[Entry]] = defaultdict(list)
        relation_entries = []
        for entry in result:
            if isinstance(entry, dict) and entry.get("type") == "relation":
                relation_entries.append(entry)
            elif isinstance(entry, dict) and isinstance(entry.get("from_name"), str):
                entries_by_control[entry["from_name"]].append(entry)
        known_names = [name for name in entries_by_control if self._is_control(name)]
        if len(known_names) < len(entries_by_control):
            context.warnings.add("an answer to a control that the config no longer has")
        if result and not known_names:
            return None
        answers = {}
        for question in self._iter_task_questions(context.data):
            if not question.conditions or _is_visible(question, _get_selections(entries_by_control)):
                entries = [entry for name in question.controls for entry in entries_by_control.get(name, ())]
                answer = question.question_type.parse_entries(
                    entries + relation_entries if isinstance(question.question_type, Regions) else entries, context
                )
                if answer is not None:
                    answers[question.name] = answer
                elif question.question_type.parse_entries([], context) is not None:
                    return None  # omitting the malformed answer would turn it into an empty selection
        return self.join_answers(answers)

    def build_result(self, answer: Answer, data: TaskData) -> list[Entry]:
        """Return `answer` as the `result` of an annotation or a prediction."""
        return [
            entry
            for name, part in self.split_answer(answer).items()
            for entry in self.get_question_type(name).build_entries(part, data)
        ]

    def compute_agreement(self, a: Answer, b: Answer) -> float:
        """Return the minimum agreement over questions, in [0, 1]; 0 if `a` and `b` answer different questions."""
        if self.question_type:
            return self.question_type.compute_agreement(a, b)
        if a.keys() != b.keys():
            return 0.0
        return min(self.get_question_type(name).compute_agreement(a[name], b[name]) for name in a)

    def is_correct(self, answer: Answer, reference: Answer) -> bool:
        """Return whether every question's answer agrees with `reference` to within that question's tolerance."""
        if self.question_type:
            return self.question_type.is_correct(answer, reference)
        return answer.keys() == reference.keys() and all(
            self.get_question_type(name).is_correct(answer[name], reference[name]) for name in answer
        )

    def aggregate(self, answers: Sequence[Answer], weights: Sequence[float] | None = None) -> Answer:
        """Return the consensus of one or more `answers`. Those with zero weight are ignored, unless all have it."""
        if weights is None or not any(weight > 0 for weight in weights):
            weights = [1.0] * len(answers)
        answers = [answer for answer, weight in zip(answers, weights, strict=True) if weight > 0]
        weights = [float(weight) for weight in weights if weight > 0]
        if all(answer == answers[0] for answer in answers):
            return answers[0]
        if self.question_type:
            return self.question_type.aggregate(answers, weights)
        questions = self._sort_questions({name for answer in answers for name in answer})
        aggregated = {
            q.name: aggregate_optional(q.question_type, [answer.get(q.name) for answer in answers], weights)
            for q in questions
        }
        # A conditional question is aggregated over the answers in which it was visible, after the choice that it
        # depends on. Each iteration resolves one more level of dependencies.
        conditional_questions = [q for q in questions if q.conditions and self._depends_on_counted_questions(q)]
        for _ in conditional_questions:
            previous = dict(aggregated)
            for question in conditional_questions:
                visible_indices = [
                    i
                    for i, answer in enumerate(answers)
                    if _is_visible(question, answer) and _is_visible(question, aggregated)
                ]
                visible_answers = [answers[i].get(question.name) for i in visible_indices]
                aggregated[question.name] = aggregate_optional(
                    question.question_type, visible_answers, [weights[i] for i in visible_indices]
                )
            if aggregated == previous:
                break
        return self.join_answers(aggregated) or answers[find_medoid(answers, weights, self.compute_agreement)]

    def format_answer(self, answer: Answer) -> str:
        """Return `answer` as a spreadsheet cell: a name, names joined by `|`, plain text or JSON."""
        return self.question_type.format_answer(answer) if self.question_type else dump_answer(answer)

    def parse_cell(self, cell: str, text: str | None = None) -> Answer | None:
        """Return the answer in a dataset's `cell`, or None if it is invalid. Spans are validated against `text`."""
        if self.classes:
            return cell if cell in self.classes else None
        context = ParseContext({"text": text})
        answer = self._parse_cell(cell, context)
        return None if context.warnings - REPAIR_WARNINGS else answer

    def find_cell_warnings(self, cell: str, text: str | None = None) -> list[str]:
        """Like `find_warnings`, for the regions in a `cell` that `parse_cell` accepts."""
        context = ParseContext({"text": text})
        if isinstance(self.question_type, Regions):
            self._parse_cell(cell, context)
        return sorted(context.warnings)

    def _parse_cell(self, cell: str, context: ParseContext) -> Answer | None:
        values: list[dict[str, Any]] = [{"choices": [name.strip() for name in cell.split("|") if name.strip()]}]
        if isinstance(self.question_type, Regions):
            try:
                values = [
                    span if isinstance(span, dict) else {"start": span[0], "end": span[1], "labels": span[2:]}
                    for span in json.loads(cell)
                ]
            except (*PARSE_ERRORS, RecursionError):
                return None
        control = self.question_names[0] if self.question_type else "label"
        return self._parse_result([{"from_name": control, "value": value} for value in values], context)

    def split_answer(self, answer: Answer) -> dict[str, Answer]:
        """Return the answer to each question, by question name."""
        return {next(iter(self._questions)): answer} if self.question_type else answer

    def join_answers(self, answers: Mapping[str, Answer | None]) -> Answer | None:
        """Invert `split_answer`, omitting any conditional question that the other answers hide."""
        if self.question_type:
            return next(iter(answers.values()), None)
        visible_answers = {
            q.name: answers[q.name] for q in self._sort_questions(answers) if answers[q.name] is not None
        }
        while hidden_questions := [
            q
            for q in self._sort_questions(visible_answers)
            if self._depends_on_counted_questions(q) and not _is_visible(q, visible_answers)
        ]:
            del visible_answers[hidden_questions[0].name]
        return visible_answers or None

    @property
    def questions(self) -> list[Question]:
        """The questions that count, in the order of `question_names`."""
        return list(self._questions.values())

    @property
    def question_names(self) -> list[str]:
        """The names of the questions that count, in config order. A Repeater's clones share one name template."""
        return list(self._questions)

    def get_question_index(self, name: str) -> int:
        """Return the index in `question_names` of the question `name`, or of the template that it is a clone of."""
        return self._find_question(name)[0]

    def get_question_type(self, name: str) -> QuestionType:
        """Return the type of the question `name`. Raises KeyError if there is no such question."""
        return self._find_question(name)[-1].question_type

    def find_text_span_question(self) -> tuple[str, str] | None:
        """Return (question name, text slot) for the first question that consists only of labelled plain-text spans."""
        for name in self._unrepeated_indices:
            question_type = self.get_question_type(name)
            if isinstance(question_type, Regions) and question_type.text_object_name:
                return name, question_type.text_object_name
        return None

    def _iter_task_questions(self, data: TaskData) -> Iterator[Question]:
        for question in self._questions.values():
            for binding in expand_repeaters(question.repeaters, data):
                yield self._get_clones(binding)[substitute_indices(question.name, binding)] if binding else question

    def _find_question(self, name: str) -> tuple[int, Binding, Question]:
        """Return (index, binding, question) for `name`, which may be a Repeater's clone, or raise KeyError."""
        if name in self._unrepeated_indices:
            return self._unrepeated_indices[name], (), self._questions[name]
        for index, question in enumerate(self._questions.values()):
            if question.repeaters and (binding := _parse_binding(question.name, question.repeaters, name)) is not None:
                return index, binding, self._get_clones(binding)[name]
        raise KeyError(name)

    def _sort_questions(self, names: Iterable[str]) -> list[Question]:
        return [question for _, _, question in sorted(map(self._find_question, names), key=lambda item: item[:2])]

    def _is_control(self, name: str) -> bool:
        return name in self._classification.controls or any(
            _parse_binding(control, question.repeaters, name) is not None
            for question in self._questions.values()
            if question.repeaters
            for control in self._classification.controls
        )

    def _depends_on_counted_questions(self, question: Question) -> bool:
        """Return whether every control that the visibility of `question` depends on is a question that counts."""
        try:
            return bool(self._sort_questions(name for condition in question.conditions for name in condition.controls))
        except KeyError:
            return False


def _refers_to_region(entry: Any, region_ids: set[str]) -> bool:
    """Return whether `entry` is a relation from or to one of `region_ids`."""
    is_relation = isinstance(entry, dict) and entry.get("type") == "relation"
    return is_relation and any(str(entry.get(end)) in region_ids for end in ("from_id", "to_id"))


def _build_dataset_config(control_type: str, option_type: str, names: Sequence[str], **attributes: str) -> Tag:
    options = tuple(Tag(option_type.lower(), option_type, {"alias": name}, ()) for name in names)
    question = Tag(control_type.lower(), control_type, {"name": "label", "toname": "text"} | attributes, options)
    return Tag("view", "View", {}, (Tag("text", "Text", {"name": "text", "value": "$text"}, ()), question))


def _parse_binding(template: str, repeaters: tuple[Tag, ...], name: str) -> Binding | None:
    """Return the binding that turns `template` into `name`, or None if there is none."""
    pattern = re.escape(template)
    for index, repeater in enumerate(repeaters):
        flag = re.escape(get_index_flag(repeater))
        pattern = pattern.replace(flag, f"(?P<i{index}>0|[1-9][0-9]{{0,5}})", 1).replace(flag, f"(?P=i{index})")
    if not (match := re.fullmatch(pattern, name)):
        return None
    return tuple((get_index_flag(tag), int(match.groupdict().get(f"i{i}", 0))) for i, tag in enumerate(repeaters))


def _is_visible(question: Question, selections: Mapping[str, Any]) -> bool:
    return all(condition.is_satisfied(selections) for condition in question.conditions)


def _get_selections(entries_by_control: Mapping[str, list[Entry]]) -> dict[str, Any]:
    values = {name: entries[-1].get("value") for name, entries in entries_by_control.items()}
    return {
        name: value.get("choices") or value.get("taxonomy") for name, value in values.items() if isinstance(value, dict)
    }
