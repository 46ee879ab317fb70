"""Scalar question types: choices, taxonomies, scales, text and rankings."""

import pytest

from label_triage.questions import LabelSchema
from tests.questions.configs import (
    CHOICES,
    PAGES,
    QUESTION_CONFIGS,
    TEXT,
    TREE,
    build_control,
    build_entry,
    build_schema,
)


def test_alias_and_value_are_accepted_and_alias_takes_precedence():
    options = '<Choice value="Good" alias="1"/><Choice value="1" alias="one"/>'
    schema = build_schema(TEXT, build_control("Choices", options))
    assert schema.classes == ("1", "one")
    assert [schema.parse_result([build_entry(choices=[option])], {}) for option in ("Good", "1", 1, "one")] == [
        "1",
        "1",
        "1",
        "one",
    ]


def test_aliases_are_resolved_at_every_taxonomy_level():
    tree = '<Choice value="Animal" alias="a"><Choice value="Cat" alias="c"/></Choice>'
    assert build_schema(TEXT, build_control("Taxonomy", tree)).parse_result(
        [build_entry(taxonomy=[["Animal", "c"]])], {}
    ) == [["a", "c"]]


def test_missing_entry_is_empty_selection_only_for_optional_multi_select():
    default_answers = {
        question_type: LabelSchema.parse(QUESTION_CONFIGS[question_type]).parse_result([], {})
        for question_type in QUESTION_CONFIGS
    }
    assert (
        default_answers["multiple choice"]
        == default_answers["taxonomy"]
        == default_answers["boxes"]
        == default_answers["spans"]
        == []
    )
    assert (
        default_answers["single choice"]
        is default_answers["rating"]
        is default_answers["text"]
        is default_answers["nested choices"]
        is None
    )
    assert (
        build_schema(TEXT, build_control("Choices", CHOICES, choice="multiple", required="true")).parse_result([], {})
        is None
    )


def test_single_option_is_parsed_as_checkbox():
    schema = build_schema(TEXT, build_control("Choices", '<Choice value="Spam"/>'))
    assert (schema.classes, schema.parse_result([], {}), schema.parse_result([build_entry(choices=["Spam"])], {})) == (
        None,
        [],
        ["Spam"],
    )


def test_removed_options_and_controls_are_ignored_with_warnings():
    schema = LabelSchema.parse(QUESTION_CONFIGS["multiple choice"])
    assert schema.parse_result([build_entry(choices=["C", "Gone", "A", "A"])], {}) == ["A", "C"]
    assert schema.parse_result([build_entry(choices=["Gone"])], {}) is None
    assert schema.parse_result([build_entry("old", choices=["A"])], {}) is None
    assert schema.find_warnings([build_entry(choices=["Gone"]), build_entry("old")], {}) == [
        "an answer to a control that the config no longer has",
        "an option that q does not offer",
    ]


def test_single_choice_rejects_two_selections():
    assert (
        LabelSchema.parse(QUESTION_CONFIGS["single choice"]).parse_result([build_entry(choices=["A", "B"])], {}) is None
    )


def test_entry_with_prediction_origin_is_parsed():
    assert (
        LabelSchema.parse(QUESTION_CONFIGS["single choice"]).parse_result(
            [build_entry(choices=["B"], metadata={"origin": "prediction"})], {}
        )
        == "B"
    )


def test_per_task_options_define_no_classes():
    schema, data = (
        LabelSchema.parse(QUESTION_CONFIGS["choices per task"]),
        {"options": [{"value": "Yes", "alias": "y"}, {"value": "No"}]},
    )
    assert schema.classes is None
    assert [schema.parse_result([build_entry(choices=[option])], data) for option in ("Yes", "No", "Maybe")] == [
        "y",
        "No",
        None,
    ]
    variable_schema = build_schema(TEXT, build_control("Choices", '<Choice value="$a"/><Choice value="$b"/>'))
    assert (
        variable_schema.classes,
        variable_schema.parse_result([build_entry(choices=["x"])], {"a": "x", "b": "y"}),
    ) == (None, "x")
    price_schema = build_schema(TEXT, build_control("Choices", '<Choice value="$5"/><Choice value="$10"/>'))
    assert price_schema.classes == ("$5", "$10")


def test_multiple_choice_is_aggregated_per_option():
    schema = LabelSchema.parse(QUESTION_CONFIGS["multiple choice"])
    assert schema.aggregate([["A", "B"], ["B", "C"], ["A", "C"]]) == ["A", "B", "C"]
    assert schema.aggregate([["A"], ["B"], []]) == []
    assert schema.aggregate([["A"], ["B"], ["C"]]) == ["A"]
    assert schema.compute_agreement(["A", "B"], ["B", "C"]) == pytest.approx(1 / 3)
    assert schema.format_answer(["A", "B"]) == "A|B"


def test_taxonomy_siblings_aggregate_to_parent_unless_leafs_only():
    answers = [[["Animal", "Cat"]], [["Animal", "Dog"]], [["Plant"]]]
    assert LabelSchema.parse(QUESTION_CONFIGS["taxonomy"]).aggregate(answers) == [["Animal"]]
    assert LabelSchema.parse(QUESTION_CONFIGS["taxonomy"]).compute_agreement(*answers[:2]) == pytest.approx(1 / 3)
    assert build_schema(TEXT, build_control("Taxonomy", TREE, leafsOnly="true")).aggregate(answers) == [
        ["Animal", "Cat"]
    ]


def test_remote_taxonomy_accepts_any_path():
    schema = build_schema(TEXT, build_control("Taxonomy", apiUrl="/tree"))
    assert schema.parse_result([build_entry(taxonomy=[["x", "y"]])], {}) == [["x", "y"]]


def test_a_rating_of_zero_is_unset_and_a_number_of_zero_is_an_answer():
    assert LabelSchema.parse(QUESTION_CONFIGS["rating"]).parse_result([build_entry(rating=0)], {}) is None
    assert LabelSchema.parse(QUESTION_CONFIGS["rating"]).parse_result([build_entry(rating=6)], {}) is None
    assert repr(LabelSchema.parse(QUESTION_CONFIGS["number"]).parse_result([build_entry(number=0.0)], {})) == "0"


def test_scales_use_median_and_tolerance():
    rating_schema, number_schema = (
        LabelSchema.parse(QUESTION_CONFIGS["rating"]),
        LabelSchema.parse(QUESTION_CONFIGS["number"]),
    )
    assert (rating_schema.is_correct(4, 5), rating_schema.is_correct(3, 5)) == (True, False)
    assert not LabelSchema.parse(QUESTION_CONFIGS["rating"], tolerance=0).is_correct(4, 5)
    assert number_schema.aggregate([10, 11, 9000]) == 11
    assert (number_schema.is_correct(96, 100), number_schema.is_correct(3, 4)) == (True, False)
    assert build_schema(TEXT, build_control("Number", slider="true", min=-50, max=50)).compute_agreement(0, 10) == 0.9


def test_a_pairwise_result_is_attached_to_its_own_control():
    schema = LabelSchema.parse(QUESTION_CONFIGS["pairwise"])
    assert schema.classes == ("left", "right")
    assert schema.build_result("left", {})[0]["to_name"] == "q"


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["The bat sat on the mat", "The cat sat on mat", "The cat sad on the mat now"], "The cat sat on the mat"),
        (["今天天汽很好", "今天天气很号", "金天天气很好"], "今天天气很好"),
        ([["one too", "six"], ["won two", "six"], ["one two", "sex"]], ["one two", "six"]),
    ],
)
def test_transcripts_are_aggregated_per_word(texts, expected):
    assert LabelSchema.parse(QUESTION_CONFIGS["text"]).aggregate(texts) == expected


def test_dissimilar_texts_aggregate_to_one_of_the_inputs():
    texts = ["a dog runs on the beach", "two people eating lunch", "sunset over some hills"]
    assert LabelSchema.parse(QUESTION_CONFIGS["text"]).aggregate(texts) in texts


def test_text_accepts_plain_string_and_ignores_case_and_whitespace():
    schema = LabelSchema.parse(QUESTION_CONFIGS["text"])
    assert (
        schema.parse_result([build_entry(text=" cafe\u0301 ")], {})
        == schema.parse_result([build_entry(text=["café", ""])], {})
        == "café"
    )
    assert schema.compute_agreement("Hello  World", "hello world") == 1
    assert schema.compute_agreement("word " * 1000 + "end", "word " * 1000 + "and") == pytest.approx(1000 / 1001)


def test_rankings_agree_by_pairs_and_by_bucket():
    assert LabelSchema.parse(QUESTION_CONFIGS["ranking"]).compute_agreement(
        list("abcd"), list("abdc")
    ) == pytest.approx(5 / 6)
    schema = LabelSchema.parse(QUESTION_CONFIGS["buckets"])
    a, b = (
        schema.parse_result([build_entry(ranker={"x": ["a"], "_": unassigned_ids})], {})
        for unassigned_ids in (["b", "c"], ["c", "b"])
    )
    assert a == b
    assert schema.compute_agreement(a, {"x": ["a"], "y": ["b"]}) == 0.5


def test_each_item_of_a_list_has_its_own_answer():
    schema = build_schema(PAGES, build_control("Choices", CHOICES, perItem="true"))
    answer = schema.parse_result(
        [build_entry(choices=[option], metadata={"item_index": i}) for i, option in ((10, "B"), (2, "A"))], {}
    )
    assert (schema.classes, answer) == (None, {"2": "A", "10": "B"})
    assert schema.parse_result(schema.build_result(answer, {}), {}) == answer
    assert schema.aggregate([{"2": "A", "10": "C"}, {"2": "B", "10": "B"}, {"2": "A", "10": "B", "3": "A"}]) == answer
    assert schema.compute_agreement(answer, {"2": "A", "10": "C"}) == 0


def test_numeric_alias_zero_is_not_treated_as_missing():
    schema, data = (
        build_schema(TEXT, build_control("Choices", value="$options")),
        {"options": [{"value": "No", "alias": 0}]},
    )
    assert (
        schema.parse_result([build_entry(choices=[0])], data)
        == schema.parse_result([build_entry(choices=["No"])], data)
        == "0"
    )
