"""Class members, their matching, and the metrics and targets that use them."""

from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from label_triage.errors import TriageError
from label_triage.questions import LabelSchema
from label_triage.questions.class_counts import count_matches, count_members, get_class_names, has_region_members
from label_triage.questions.class_metrics import format_class_table, measure_class_metrics
from label_triage.questions.class_targets import resolve_class_targets
from label_triage.settings import Settings
from tests.questions.configs import CHOICES, PAGES, TEXT, build_control, build_schema
from tests.questions.test_properties import SCHEMAS, build_answer

TYPES_WITH_CLASSES = [name for name, schema in SCHEMAS.items() if get_class_names(schema)]
answer_specs = st.tuples(st.integers(0, 4), st.integers(0, 5), st.integers(1, 4))
spans = st.lists(st.tuples(st.integers(0, 5), st.integers(2, 6), st.sampled_from("AB")), max_size=4, unique=True)


def test_classes_and_region_members_by_question_type():
    single_member_types = {name for name in TYPES_WITH_CLASSES if not has_region_members(SCHEMAS[name])}
    assert single_member_types - {"rating"} == {"single choice", "multiple choice", "pairwise"}
    assert {"spans", "boxes", "audio segments", "masks", "video tracks", "several"} <= set(TYPES_WITH_CLASSES)
    assert not any(has_region_members(SCHEMAS[name]) for name in SCHEMAS.keys() - TYPES_WITH_CLASSES)


@pytest.mark.parametrize("question_type", TYPES_WITH_CLASSES)
@settings(max_examples=12, derandomize=True)
@given(answer_specs, answer_specs)
def test_matches_are_symmetric_and_bounded_by_the_members(question_type, spec_a, spec_b):
    schema, a, b = SCHEMAS[question_type], build_answer(question_type, *spec_a), build_answer(question_type, *spec_b)
    for name in get_class_names(schema):
        member_counts = [count_members(schema, answer, name) for answer in (a, b)]
        assert count_matches(schema, a, a, name) == member_counts[0]
        assert count_matches(schema, a, b, name) == count_matches(schema, b, a, name) <= min(member_counts)
        assert has_region_members(schema) or max(member_counts) <= 1


@pytest.mark.parametrize("question_type", TYPES_WITH_CLASSES)
def test_noise_within_the_tolerance_matches_every_member(question_type):
    schema, reference, noisy = SCHEMAS[question_type], build_answer(question_type, 0), build_answer(question_type, 0, 1)
    member_count = sum(count_members(schema, reference, name) for name in get_class_names(schema))
    assert sum(count_matches(schema, noisy, reference, name) for name in get_class_names(schema)) == member_count > 0


@settings(max_examples=150, derandomize=True)
@given(spans, spans, st.sampled_from([0, 0.3, 0.6]))
def test_span_matching_equals_brute_force(spans_a, spans_b, tolerance):
    schema = LabelSchema.from_span_labels("AB", tolerance)
    a, b = (
        [{"start": start, "end": start + length, "labels": [label]} for start, length, label in rows]
        for rows in (spans_a, spans_b)
    )
    shorter, longer = sorted(([span for span in answer if span["labels"] == ["A"]] for answer in (a, b)), key=len)
    expected = max(
        sum(schema.is_correct([x], [y]) for x, y in zip(shorter, order, strict=False)) for order in permutations(longer)
    )
    assert count_matches(schema, a, b, "A") == expected


def test_an_option_of_several_questions_is_qualified():
    other_choices = '<Choice value="A"/><Choice value="D"/>'
    schema = build_schema(TEXT, build_control("Choices", CHOICES), build_control("Choices", other_choices, name="r"))
    assert get_class_names(schema) == ("q:A", "B", "C", "r:A", "D")
    assert not has_region_members(schema)
    assert [count_matches(schema, {"q": "A", "r": "A"}, {"r": "A"}, name) for name in ("q:A", "r:A")] == [0, 1]


def test_per_item_members_match_within_their_item():
    schema = build_schema(PAGES, build_control("Choices", CHOICES, perItem="true"))
    answer = {"0": "A", "1": "A", "2": "B"}
    assert has_region_members(schema) and count_members(schema, answer, "A") == 2
    assert count_matches(schema, answer, {"0": "A", "1": "B", "2": "A"}, "A") == 1


def test_repeater_members_match_within_their_clone():
    text = '<Text name="t{{idx}}" value="$rows[{{idx}}]"/>'
    control = build_control("Choices", CHOICES, name="q{{idx}}", toName="t{{idx}}")
    schema = build_schema(f'<Repeater on="$rows">{text}{control}</Repeater>')
    assert has_region_members(schema) and count_members(schema, {"q0": "A", "q1": "A"}, "A") == 2
    assert count_matches(schema, {"q0": "A", "q1": "B"}, {"q0": "B", "q1": "A"}, "A") == 0


def test_metrics_count_a_missing_label_as_a_false_negative():
    pairs = [(["A", "B"], ["A"]), (None, ["A"]), ([], ["A"]), (["A"], ["A"])]
    metrics = measure_class_metrics(SCHEMAS["multiple choice"], pairs)
    assert [(row.delivered, row.recall, row.precision) for row in metrics] == [
        (2, 0.5, 1),
        (1, None, 0),
        (0, None, None),
    ]


def test_table_keeps_targets_and_the_lowest_metrics():
    names = [f"c{index:02}" for index in range(40)]
    metrics = measure_class_metrics(
        LabelSchema.from_single_choice(names), [*zip(names, names, strict=True), ("c38", "c39")]
    )
    lines = list(format_class_table(metrics, {"c20"}))
    assert [line.split()[0] for line in lines[-4:]] == ["c20", "c38", "c39", "and"] and "30 more" in lines[-1]


def test_class_targets_accept_another_letter_case_unless_it_is_ambiguous():
    schema = LabelSchema.from_single_choice(["Spam", "us", "US"])
    resolved = resolve_class_targets(Settings(target_recall={"Spam": 0.5, "spam": 0.9, "US": 0.8}), schema)
    assert resolved.target_recall == {"Spam": 0.9, "US": 0.8} and resolved.requires_proof
    for name, message in ("Us", "ambiguous"), ("ham", "The classes are 'Spam', 'us', 'US'"):
        with pytest.raises(TriageError, match=message):
            resolve_class_targets(Settings(target_precision={name: 0.9}), schema)
    with pytest.raises(TriageError, match="no question has fixed choices"):
        resolve_class_targets(Settings(target_recall={"A": 0.9}), SCHEMAS["text"])
