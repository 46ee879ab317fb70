"""Properties that hold for every question type and for arbitrary input."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from label_triage.errors import TriageError
from label_triage.questions import LabelSchema
from label_triage.questions.objects import OBJECT_EXTRACTORS
from label_triage.questions.registry import LABEL_CONTROL_TYPES, SCALAR_QUESTION_TYPES, SHAPES_BY_CONTROL
from tests.questions.configs import QUESTION_CONFIGS
from tests.questions.editor import build_task_data, simulate_result

for_each_question_type = pytest.mark.parametrize("question_type", QUESTION_CONFIGS)
SCHEMAS = {question_type: LabelSchema.parse(config) for question_type, config in QUESTION_CONFIGS.items()}
TASKS = {question_type: build_task_data(config) for question_type, config in QUESTION_CONFIGS.items()}

annotator_specs = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 5), st.integers(1, 4)), min_size=2, max_size=5)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.sampled_from(["A", 10**400]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


def build_answer(question_type, *editor_arguments):
    """Return the parsed answer of the simulated editor, given (variant, noise_seed, region_count)."""
    return SCHEMAS[question_type].parse_result(
        simulate_result(QUESTION_CONFIGS[question_type], TASKS[question_type], *editor_arguments), TASKS[question_type]
    )


def is_preserved_by_round_trip(schema: LabelSchema, answer, data):
    """Return whether serializing `answer` to a JSON result and parsing it gives the same answer."""
    stored = json.loads(json.dumps(schema.build_result(answer, data), allow_nan=False))
    return json.dumps(schema.parse_result(stored, data)) == json.dumps(answer)


@for_each_question_type
def test_noisy_answers_are_correct_and_outvote_another_variant(question_type):
    schema, reference, other = SCHEMAS[question_type], build_answer(question_type, 0), build_answer(question_type, 1)
    noisy_answers = [build_answer(question_type, 0, noise_seed) for noise_seed in (1, 2, 3)]
    assert all(schema.is_correct(noisy_answer, reference) for noisy_answer in noisy_answers)
    assert not schema.is_correct(other, reference)
    assert schema.is_correct(schema.aggregate([other, *noisy_answers]), reference)
    assert schema.is_correct(schema.aggregate([other, *noisy_answers], [9, 1, 1, 1]), other)
    assert schema.format_answer(reference) != schema.format_answer(other)


@for_each_question_type
@settings(max_examples=15)
@given(annotator_specs)
def test_agreement_aggregation_and_round_trip_invariants(question_type, specs):
    schema, answers = SCHEMAS[question_type], [build_answer(question_type, *spec) for spec in specs]
    original_answers = copy.deepcopy(answers)
    a, b, aggregated = *answers[:2], schema.aggregate(answers)
    assert 0 <= schema.compute_agreement(a, b) == pytest.approx(schema.compute_agreement(b, a))
    assert schema.compute_agreement(a, b) <= schema.compute_agreement(a, copy.deepcopy(a)) == 1
    assert schema.aggregate([a, copy.deepcopy(a)], [1, 3]) == a
    assert schema.aggregate(answers[::-1]) == aggregated
    assert is_preserved_by_round_trip(schema, a, TASKS[question_type])
    assert is_preserved_by_round_trip(schema, aggregated, TASKS[question_type])
    assert answers == original_answers


def iter_locations(value):
    """Yield (container, key) for each nested element of `value`, limited to the first four of a list."""
    for key in value if isinstance(value, dict) else range(min(len(value), 4)) if isinstance(value, list) else ():
        yield value, key
        yield from iter_locations(value[key])


def apply_mutations(value, mutations):
    """Return a copy of `value` in which each of `mutations` has replaced or deleted one element."""
    root = [copy.deepcopy(value)]
    for location_index, replacement, should_delete in mutations:
        locations = list(iter_locations(root))
        parent, key = locations[location_index % len(locations)]
        if should_delete and parent is not root:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(replacement)
    return root[0]


mutation_lists = st.lists(st.tuples(st.integers(0, 200), json_values, st.booleans()), min_size=1, max_size=2)


@for_each_question_type
@settings(max_examples=40)
@given(mutation_lists)
def test_mutated_result_parses_to_none_or_valid_answer(question_type, mutations):
    schema, data, valid_answer = SCHEMAS[question_type], TASKS[question_type], build_answer(question_type, 0)
    answer = schema.parse_result(
        apply_mutations(simulate_result(QUESTION_CONFIGS[question_type], data, 0, 1), mutations), data
    )
    if answer is not None:
        assert 0 <= schema.compute_agreement(answer, valid_answer) <= 1
        assert is_preserved_by_round_trip(schema, answer, data)
        assert isinstance(
            schema.format_answer(schema.aggregate([answer, valid_answer, build_answer(question_type, 0, 2)])), str
        )


@for_each_question_type
@settings(max_examples=40)
@given(mutation_lists)
def test_a_repaired_result_gives_the_same_answer(question_type, mutations):
    schema, data = SCHEMAS[question_type], TASKS[question_type]
    result = apply_mutations(simulate_result(QUESTION_CONFIGS[question_type], data, 0, 1), mutations)
    if (answer := schema.parse_result(result, data)) is not None:
        assert schema.parse_result(schema.repair_result(result, data), data) == answer


@settings(max_examples=200)
@given(st.sampled_from(list(QUESTION_CONFIGS)), mutation_lists)
def test_mutated_task_data_gives_valid_json(question_type, mutations):
    schema, data = SCHEMAS[question_type], apply_mutations(TASKS[question_type], mutations)
    values = [content.value for content in schema.extract_contents(data)]
    answer = schema.parse_result(simulate_result(QUESTION_CONFIGS[question_type], TASKS[question_type], 0), data)
    assert json.loads(json.dumps([values, answer], allow_nan=False)) == [values, answer]


TAGS = [
    *SCALAR_QUESTION_TYPES,
    *SHAPES_BY_CONTROL,
    *LABEL_CONTROL_TYPES,
    *OBJECT_EXTRACTORS,
    "rectanglelabels",
    "view",
    "repeater",
    "choice",
    "label",
    "bucket",
    "odd",
]
ATTRIBUTES = [
    "value",
    "valueList",
    "on",
    "perRegion",
    "perItem",
    "labeling",
    "visibleWhen",
    "whenTagName",
    "whenChoiceValue",
    "maxRating",
]
VALUES = ["a", "b", "a{{idx}}", "$a", "$a[{{idx}}]", "true", "choice-selected", "", "1"]
elements = st.recursive(
    st.just(""),
    lambda inner: st.builds(
        lambda tag, name, target, attributes, children: (
            f'<{tag} name="{name}" {target} '
            + " ".join(f'{key}="{value}"' for key, value in attributes.items())
            + f'>{"".join(children)}<choice value="x"/></{tag}>'
        ),
        st.sampled_from(TAGS),
        st.sampled_from(VALUES),
        st.sampled_from(["", 'toName="t"', 'toName="t"', 'toName="a"']),
        st.dictionaries(st.sampled_from(ATTRIBUTES), st.sampled_from(VALUES), max_size=3),
        st.lists(inner, max_size=3),
    ),
    max_leaves=6,
)


@settings(max_examples=150)
@given(st.text() | st.lists(elements).map(lambda parts: f'<View><Text name="t" value="$t"/>{"".join(parts)}</View>'))
def test_any_config_gives_schema_or_single_line_error(config):
    try:
        schema = LabelSchema.parse(config)
    except TriageError as error:
        assert "\n" not in str(error)
        return
    data = {"t": "some text", "a": ["x", "y"]}
    value = {"choices": ["x"], "rating": 1, "text": ["x"], "labels": ["x"], "start": 0, "end": 4, "number": 1}
    answer = schema.parse_result([{"from_name": name, "value": value} for name in ("a", "b", "a0", "a1", "true")], data)
    assert schema.describe_questions() and isinstance(schema.extract_contents(data), list)
    assert answer is None or (schema.is_correct(answer, answer) and isinstance(schema.build_result(answer, data), list))
