"""Config validation, selection of controls, and schemas with several questions."""

import pytest

from label_triage.errors import TriageError
from label_triage.questions import LabelSchema
from tests.questions.configs import (
    CHOICES,
    IMAGE,
    LABELS,
    QUESTION_CONFIGS,
    TEXT,
    build_control,
    build_entry,
    build_schema,
    build_view,
)

CHOICE = build_control("Choices", CHOICES)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("", "not valid XML"),
        ("<View><Text></View>", "not valid XML"),
        ("<View/>", "asks nothing"),
        (build_view(TEXT), "asks nothing"),
        (build_view(TEXT, build_control("Choices")), "q: it offers no options"),
        (build_view(CHOICE), "toName is not an object"),
        (build_view(IMAGE, build_control("Labels", LABELS)), "no supported control creates regions on t"),
        (build_view(IMAGE, build_control("VectorLabels", LABELS)), "<VectorLabels> answers cannot be compared"),
        (build_view(TEXT, build_control("Rating", maxRating="many")), "maxrating of q is not a number"),
        ('<!DOCTYPE View [<!ENTITY e "x">]><View>&e;</View>', "DOCTYPE"),
        ("<View>" * 65 + "</View>" * 65, "more than 64 deep"),
        (build_view(" " * 10_000_001), "over 10 MB"),
        (build_view(TEXT, build_control("Rating") * 1001), "more than 1000 controls"),
    ],
    ids=range(13),
)
def test_invalid_config_raises_error_with_cause(config, message):
    with pytest.raises(TriageError, match=message):
        LabelSchema.parse(config)


def test_unknown_question_error_lists_known_controls():
    with pytest.raises(TriageError, match=r"'r', which is not a control; the config has q\."):
        build_schema(TEXT, CHOICE, selected_names=["r"])


def test_attribute_case_and_nested_views_are_ignored():
    config = f'<choices NAME="q" toname="t" CHOICE="multiple"><View><View>{CHOICES}</View></View></choices>'
    schema = LabelSchema.parse(
        '\n<?xml version="1.0" encoding="UTF-16"?>' + build_view(TEXT, "<!-- note -->", build_view(config))
    )
    assert schema.parse_result([build_entry(choices=["C", "A"])], {}) == ["A", "C"]


def test_description_lists_counted_excluded_and_unsupported_controls():
    parts = IMAGE, CHOICE, build_control("TextArea", name="extra"), build_control("BitmaskLabels", LABELS, name="paint")
    schema = build_schema(*parts)
    assert schema.classes == ("A", "B", "C")
    assert schema.parse_result([build_entry(choices=["A"]), build_entry("extra", text=["hm"])], {}) == "A"
    assert schema.describe_questions() == [
        "q counts: single choice.",
        "extra does not count: it looks like a comment box; name it in --questions to count it.",
        "paint is not supported: <BitmaskLabels> answers cannot be compared.",
    ]
    assert (
        build_schema(*parts, selected_names=["extra"]).parse_result(
            [build_entry(choices=["A"]), build_entry("extra", text=["hm"])], {}
        )
        == "hm"
    )
    with pytest.raises(TriageError, match="cannot count"):
        build_schema(*parts, selected_names=["paint"])


@pytest.mark.parametrize(
    ("attributes", "is_counted"),
    [
        ({"name": "price"}, False),
        ({"name": "price", "required": "true"}, True),
        ({"name": "transcript"}, True),
        ({"name": "reason", "required": "true"}, False),
    ],
)
def test_comment_field_detection(attributes, is_counted):
    assert (build_schema(TEXT, CHOICE, build_control("TextArea", **attributes)).classes is None) == is_counted
    assert (
        build_schema(TEXT, build_control("TextArea", **attributes)).parse_result(
            [build_entry(attributes["name"], text="x")], {}
        )
        == "x"
    )


@pytest.mark.parametrize(
    ("selected_names", "expected_answers"), [(["q"], None), (["box"], None), (["stars"], {"stars": 2})]
)
def test_selected_names_filter_per_region_answers(selected_names, expected_answers):
    coordinates = {"x": 1, "y": 1, "width": 5, "height": 5}
    result = [
        build_entry("box", "r", **coordinates),
        build_entry("q", "r", labels=["A"]),
        build_entry("stars", "r", rating=2),
    ]
    (region,) = LabelSchema.parse(QUESTION_CONFIGS["boxes with answers"], selected_names).parse_result(
        [*result, build_entry("words", "r", text="x")], {}
    )
    assert (region["labels"], region.get("answers")) == (["A"], expected_answers)


def test_agreement_is_minimum_over_questions_and_tolerance_is_per_question():
    schema = build_schema(TEXT, CHOICE, build_control("Rating", name="stars"))
    assert schema.compute_agreement({"q": "A", "stars": 5}, {"q": "A", "stars": 4}) == 0.75
    assert schema.is_correct({"q": "A", "stars": 5}, {"q": "A", "stars": 4})
    assert schema.compute_agreement({"q": "A", "stars": 5}, {"q": "B", "stars": 5}) == 0
    assert schema.aggregate([{"q": "A", "stars": 1}, {"q": "A", "stars": 5}, {"q": "B", "stars": 4}]) == {
        "q": "A",
        "stars": 4,
    }


def build_conditional_schema(visible_when="choice-selected") -> LabelSchema:
    """Return a schema in which the question `more` depends on whether `q` is Yes."""
    conditional_control = build_control("Choices", CHOICES, name="more", choice="multiple")
    options = '<Choice value="Yes" alias="y"/><Choice value="No"/><Choice value="Maybe"/>'
    return build_schema(
        TEXT,
        f'<View visibleWhen="{visible_when}" whenTagName="q" whenChoiceValue="Yes">{conditional_control}</View>',
        build_control("Choices", options),
    )


def test_hidden_question_is_omitted_and_visible_question_may_be_empty():
    assert build_conditional_schema().parse_result([build_entry(choices=["y"])], {}) == {"more": [], "q": "y"}
    assert build_conditional_schema().parse_result(
        [build_entry(choices=["No"]), build_entry("more", choices=["A"])], {}
    ) == {"q": "No"}
    assert build_conditional_schema("choice-unselected").parse_result([build_entry(choices=["No"])], {}) == {
        "more": [],
        "q": "No",
    }


def test_conditional_question_is_aggregated_only_where_visible():
    yes, no, maybe = {"more": ["A"], "q": "y"}, {"q": "No"}, {"q": "Maybe"}
    assert build_conditional_schema().aggregate([yes, no, maybe], [3, 2, 2]) == yes
    assert build_conditional_schema().aggregate([yes, no]) == no


def test_repeater_clones_questions_for_each_element():
    schema = build_schema(
        '<Repeater on="$items"><Text name="t{{idx}}" value="$items[{{idx}}].text"/>',
        build_control("Choices", CHOICES, name="label_{{idx}}", toName="t{{idx}}"),
        build_control("Labels", LABELS, name="span_{{idx}}", toName="t{{idx}}"),
        "</Repeater>",
    )
    data = {"items": [{"text": "one"}, {"text": "two"}]}
    result = [build_entry("label_1", choices=["B"]), build_entry("label_0", choices=["A"])]
    answer = schema.parse_result([*result, build_entry("span_1", start=0, end=2, labels=["C"])], data)
    expected_spans = [{"start": 0, "end": 2, "text": "tw", "labels": ["C"]}]
    assert answer == {"label_0": "A", "label_1": "B", "span_0": [], "span_1": expected_spans}
    assert [result_entry["to_name"] for result_entry in schema.build_result(answer, data)] == ["t0", "t1", "t1"]
    assert list(schema.aggregate([answer | {"label_0": "C"}, answer | {"label_1": "C"}, answer]).items()) == [
        *answer.items()
    ]
    assert [(content.object_name, content.value) for content in schema.extract_contents(data)] == [
        ("t{{idx}}", "one"),
        ("t{{idx}}", "two"),
    ]


def test_dataset_cells_are_parsed():
    assert LabelSchema.from_single_choice(["$b", "a"]).classes == ("$b", "a")
    multiple_choice_schema = LabelSchema.from_multiple_choice(["a", "b"])
    assert [multiple_choice_schema.parse_cell(cell) for cell in ("b| a", "", "a|z")] == [["a", "b"], [], None]
    span_schema = LabelSchema.from_span_labels(["PER"])
    answer = span_schema.parse_cell('[[0, 3, "PER"]]', "Ann ran")
    assert (
        answer
        == [{"start": 0, "end": 3, "text": "Ann", "labels": ["PER"]}]
        == span_schema.parse_cell(span_schema.format_answer(answer))
    )
    assert span_schema.parse_cell("[]") == []
    assert {span_schema.parse_cell(cell) for cell in ("[[0", "7", '[[3, 3, "PER"]]', '[[0, 3, "X"]]', "[" * 10**5)} == {
        None
    }
