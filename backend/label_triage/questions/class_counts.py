"""The members of a class in an answer, from which recall and precision are computed.

With m = count_matches(label, reference), a label has count_members(label) - m false positives and
count_members(reference) - m false negatives.
"""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from label_triage.questions.base import Answer, QuestionType
from label_triage.questions.schema import LabelSchema


def get_class_names(schema: LabelSchema) -> tuple[str, ...]:
    """Return the classes that have a recall and a precision, in config order.

    An option that several questions offer is named `question:option`.
    """
    return tuple(_index_classes(schema).values())


def has_region_members(schema: LabelSchema) -> bool:
    """Return whether one answer may contain several members of a class: regions, or repeated questions."""
    return any(
        question.question_type.option_names and (question.repeaters or question.question_type.has_repeated_members)
        for question in schema.questions
    )


def count_members(schema: LabelSchema, answer: Answer, class_name: str) -> int:
    """Return the number of members of `class_name` in `answer`."""
    if schema.classes is not None:
        return int(answer == class_name)
    return count_members_by_class(schema, answer)[class_name]


def count_matches(schema: LabelSchema, answer: Answer, reference: Answer, class_name: str) -> int:
    """Return the number of members of `class_name` in `answer` that match one in `reference`, one to one."""
    if schema.classes is not None:
        return int(answer == reference == class_name)
    references = _split_answer(schema, reference)
    return sum(
        question_type.count_matches(part, references[name], option)
        for name, question_index, question_type, part in _iter_parts(schema, answer)
        if name in references
        for option in set(question_type.list_members(part))
        if _index_classes(schema).get((question_index, option)) == class_name
    )


def count_members_by_class(schema: LabelSchema, answer: Answer) -> Counter[str]:
    """Return `count_members` for every class that `answer` contains."""
    class_names = _index_classes(schema)
    return Counter(
        class_names[question_index, option]
        for _, question_index, question_type, part in _iter_parts(schema, answer)
        for option in question_type.list_members(part)
        if (question_index, option) in class_names
    )


@lru_cache(maxsize=64)
def _index_classes(schema: LabelSchema) -> dict[tuple[int, str], str]:
    """Return each class name by (question index, option name)."""
    question_counts = Counter(option for question in schema.questions for option in question.question_type.option_names)
    return {
        (question_index, option): option if question_counts[option] == 1 else f"{question.name}:{option}"
        for question_index, question in enumerate(schema.questions)
        for option in question.question_type.option_names
    }


def _split_answer(schema: LabelSchema, answer: Answer | None) -> dict[str, Answer]:
    return {} if answer is None else schema.split_answer(answer)


def _iter_parts(schema: LabelSchema, answer: Answer | None) -> Iterator[tuple[str, int, QuestionType, Answer]]:
    """Yield (name, index, type, answer) for each question in `answer` that has classes."""
    for name, part in _split_answer(schema, answer).items():
        if (question_type := schema.get_question_type(name)).option_names:
            yield name, schema.get_question_index(name), question_type, part
