"""Region question types: spans, segments and image shapes."""

import math

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from label_studio_sdk.converter.brush import mask2rle

from label_triage.questions import LabelSchema
from label_triage.questions.regions import MAX_REGIONS
from tests.questions.configs import (
    CHOICES,
    IMAGE,
    LABELS,
    QUESTION_CONFIGS,
    TEXT,
    TREE,
    build_control,
    build_entry,
    build_schema,
)

SPAN_SCHEMA, BOX_SCHEMA = LabelSchema.parse(QUESTION_CONFIGS["spans"]), LabelSchema.parse(QUESTION_CONFIGS["boxes"])
WIDE_IMAGE_SIZE = {"original_width": 200, "original_height": 100}


def build_span_entry(start, end, label="A", id=None, **extra):
    """Return a result entry for a labelled span."""
    return build_entry(id=id, start=start, end=end, labels=[label], **extra)


def build_span_answer(*spans):
    """Return the parsed answer for `spans`, each the arguments of `build_span_entry`."""
    return SPAN_SCHEMA.parse_result([build_span_entry(*arguments) for arguments in spans], {})


def build_box_entry(x, y, width=10, height=10, rotation=0, label="A", **metadata):
    """Return a result entry for a labelled box on a 200 by 100 pixel image."""
    return build_entry(
        x=x,
        y=y,
        width=width,
        height=height,
        rotation=rotation,
        rectanglelabels=[label],
        metadata=WIDE_IMAGE_SIZE | metadata,
    )


def build_box_answer(*boxes):
    """Return the parsed answer for `boxes`, each the arguments of `build_box_entry`."""
    return BOX_SCHEMA.parse_result([build_box_entry(*arguments) for arguments in boxes], {})


@pytest.mark.parametrize(("start", "end", "warning_count"), [(12, 22, 0), (13, 23, 1)])
def test_offsets_after_an_emoji_are_checked_against_the_spans_text(start, end, warning_count):
    result, data = [build_span_entry(start, end, text="annotation")], {"text": "💩This is an annotation."}
    assert SPAN_SCHEMA.parse_result(result, data) == [{"start": 12, "end": 22, "text": "annotation", "labels": ["A"]}]
    assert len(SPAN_SCHEMA.find_warnings(result, data)) == warning_count


def test_mismatched_offsets_are_kept_with_warning():
    result, data = [build_span_entry(0, 3, text="other")], {"text": "one two"}
    assert SPAN_SCHEMA.parse_result(result, data)[0]["text"] == "one"
    assert SPAN_SCHEMA.find_warnings(result, data) == ["span offsets that do not match the span's text"]


def test_crlf_is_two_code_points_and_escaped_in_quoted_text():
    data = {"text": "one\r\ntwo three"}
    assert SPAN_SCHEMA.parse_result([build_span_entry(5, 8, text="two")], data)[0]["text"] == "two"
    assert SPAN_SCHEMA.find_warnings([build_span_entry(0, 8, text="one\\n\\ntwo")], data) == []


def test_surrounding_whitespace_is_trimmed_from_spans():
    data = {"text": "one two three"}
    assert SPAN_SCHEMA.parse_result([build_span_entry(3, 8)], data) == SPAN_SCHEMA.parse_result(
        [build_span_entry(4, 7), build_span_entry(4, 7)], data
    )


def test_spans_must_match_exactly_at_default_tolerance():
    a, b = build_span_answer((0, 10), (20, 30)), build_span_answer((0, 10), (20, 28))
    assert SPAN_SCHEMA.compute_agreement(a, b) == pytest.approx(0.9)
    assert not SPAN_SCHEMA.is_correct(a, b)
    assert LabelSchema.parse(QUESTION_CONFIGS["spans"], tolerance=0.1).is_correct(a, b)
    assert SPAN_SCHEMA.compute_agreement(build_span_answer((0, 10, "A")), build_span_answer((0, 10, "B"))) == 0


def test_span_presence_offsets_and_label_are_aggregated_separately():
    answers = [
        build_span_answer((0, 8, "B"), (20, 25)),
        build_span_answer((0, 12, "A")),
        build_span_answer((0, 8, "A"), (40, 45)),
    ]
    assert SPAN_SCHEMA.aggregate(answers) == build_span_answer((0, 8, "A"))


def test_nested_spans_are_clustered_separately():
    nested_spans = (0, 20, "A"), (0, 8, "B")
    assert SPAN_SCHEMA.aggregate(
        [
            build_span_answer(*nested_spans),
            build_span_answer(nested_spans[0], (0, 9, "B")),
            build_span_answer((0, 19, "A"), nested_spans[1]),
        ]
    ) == build_span_answer(*nested_spans)


def test_a_span_may_be_labelled_by_a_taxonomy_or_by_two_controls():
    schema = build_schema(TEXT, build_control("Taxonomy", TREE, labeling="true"))
    assert schema.parse_result([build_entry(start=0, end=3, taxonomy=[["Plant"]])], {})[0]["labels"] == [["Plant"]]
    schema = build_schema(TEXT, build_control("Labels", LABELS), build_control("Labels", LABELS, name="r"))
    answer = schema.parse_result(
        [build_span_entry(0, 3, id="x"), build_entry("r", "x", start=0, end=3, labels=["B"])], {}
    )
    assert answer == [{"start": 0, "end": 3, "labels": ["A"], "tool": "q", "answers": {"r": ["B"]}}]
    assert schema.parse_result(schema.build_result(answer, {}), {}) == answer


def test_paragraph_indices_may_be_strings():
    schema = LabelSchema.parse(QUESTION_CONFIGS["dialogue spans"])
    a, b = (
        schema.parse_result([build_entry(start=n, end=n, startOffset=0, endOffset=4, paragraphlabels=["A"])], {})
        for n in (1, "1")
    )
    assert a == b != []


def test_html_spans_are_compared_by_global_offsets():
    schema, common_values = (
        LabelSchema.parse(QUESTION_CONFIGS["html spans"]),
        {"globalOffsets": {"start": 4, "end": 9}, "hypertextlabels": ["A"]},
    )
    a = schema.parse_result(
        [build_entry(start="/p[1]/text()[1]", end="/p[1]/b[1]", startOffset=4, endOffset=5, **common_values)], {}
    )
    b = schema.parse_result(
        [build_entry(start="/p[1]/b[1]", end="/p[1]/b[1]", startOffset=0, endOffset=5, **common_values)], {}
    )
    assert schema.compute_agreement(a, b) == 1


def test_segments_are_aggregated_per_endpoint_and_compared_per_channel():
    schema = LabelSchema.parse(QUESTION_CONFIGS["audio segments"])
    answers = [schema.parse_result([build_span_entry(*endpoints)], {}) for endpoints in ((1, 5.5), (1.2, 4), (2, 5))]
    assert schema.aggregate(answers) == schema.parse_result([build_span_entry(1.2, 5)], {})
    assert schema.compute_agreement(answers[0], schema.parse_result([build_span_entry(1, 5.5, channel=1)], {})) == 0


def test_formatted_times_and_instants():
    schema = LabelSchema.parse(QUESTION_CONFIGS["series segments"])

    def build_segment_answer(start, end):
        return schema.parse_result(
            [build_entry(start=f"2020-01-{start:02}", end=f"2020-01-{end:02}", timeserieslabels=["A"])], {}
        )

    assert schema.compute_agreement(build_segment_answer(1, 11), build_segment_answer(1, 7)) == pytest.approx(
        0.6 / 0.75
    )
    assert schema.aggregate(
        [build_segment_answer(5, 5), build_segment_answer(9, 9), build_segment_answer(5, 5)]
    ) == build_segment_answer(5, 5)
    assert schema.build_result(build_segment_answer(5, 5), {})[0]["value"]["instant"] is True


def test_missing_box_lowers_agreement_and_coordinate_noise_does_not():
    reference = build_box_answer((0, 0), (30, 0), (60, 0))
    assert BOX_SCHEMA.compute_agreement(build_box_answer((1, 0), (30, 1), (60.5, 0.5)), reference) == 1
    assert BOX_SCHEMA.compute_agreement(build_box_answer((0, 0), (30, 0)), reference) == pytest.approx(0.8)


def test_box_matching_maximizes_total_score():
    assert BOX_SCHEMA.compute_agreement(build_box_answer((0, 0), (2, 0)), build_box_answer((1, 0), (3, 0))) == 1


def test_rotation_is_about_the_first_corner_and_in_pixels():
    axis_aligned = build_box_answer((10, 20, 20, 20))  # 40 by 20 pixels at (20, 20)
    rotated = build_box_answer((30, 20, 10, 40, 90))  # the same pixels, drawn from the top right corner
    assert BOX_SCHEMA.compute_agreement(axis_aligned, rotated) == 1
    assert BOX_SCHEMA.aggregate([axis_aligned, rotated, build_box_answer((11, 20, 20, 20))], [3, 2, 2]) == axis_aligned


def test_angle_aggregation_wraps_around_zero():
    (aggregated,) = BOX_SCHEMA.aggregate([build_box_answer((20, 20, 30, 30, angle)) for angle in (358, 2)])
    assert math.remainder(aggregated["rotation"], 360) == 0
    assert (aggregated["width"], aggregated["height"]) == pytest.approx((30, 30))


def test_each_box_edge_is_aggregated_by_median():
    assert BOX_SCHEMA.aggregate(
        [build_box_answer((10, 10, 20, 20)), build_box_answer((12, 9, 20, 24)), build_box_answer((11, 14, 25, 17))]
    ) == build_box_answer((11, 10, 21, 21))


def test_rectangle_labels_and_per_region_answer_form_one_region():
    schema = build_schema(
        IMAGE,
        build_control("Rectangle", name="box"),
        build_control("Labels", LABELS),
        build_control("Choices", CHOICES, name="state", perRegion="true", whenLabelValue="A"),
    )

    def build_answer(label, state=None):
        coordinates = {"x": 1, "y": 2, "width": 3, "height": 4}
        result = [build_entry("box", "r", **coordinates), build_entry("q", "r", labels=[label], **coordinates)]
        return schema.parse_result(
            result + [build_entry("state", "r", choices=[state], **coordinates)] * bool(state), {}
        )

    assert [(region["labels"], region["answers"]) for region in build_answer("A", "B")] == [(["A"], {"state": "B"})]
    assert [result_entry["type"] for result_entry in schema.build_result(build_answer("A", "B"), {})] == [
        "rectangle",
        "labels",
        "choices",
    ]
    assert schema.compute_agreement(build_answer("A", "B"), build_answer("A", "C")) == 0
    assert schema.aggregate([build_answer("A", "C"), build_answer("A", "B"), build_answer("A", "B")]) == build_answer(
        "A", "B"
    )
    assert schema.aggregate([build_answer("A", "B"), build_answer("B", "B"), build_answer("B")]) == build_answer("B")


def test_boxes_on_different_pages_are_different():
    schema = LabelSchema.parse(QUESTION_CONFIGS["boxes on pages"])
    a, b = (schema.parse_result([build_box_entry(5, 5, item_index=page)], {}) for page in (0, 1))
    assert (schema.compute_agreement(a, b), schema.build_result(b, {})[0]["item_index"]) == (0, 1)


def test_boxes_are_aggregated_through_spatial_index():
    grid = [(4 * (n % 25), 4 * (n // 25), 3, 3) for n in range(600)]
    answers = [
        build_box_answer(*[(x + shift, y, w, h) for x, y, w, h in grid[omitted_count:]])
        for shift, omitted_count in ((0, 0), (0.1, 9))
    ]
    assert BOX_SCHEMA.aggregate([*answers, build_box_answer(*grid[5:])])[-500:] == build_box_answer(*grid[5:])[-500:]
    assert len(BOX_SCHEMA.aggregate([*answers, build_box_answer(*grid[5:])])) == 595


def test_too_many_regions_are_rejected_with_warning():
    result = [build_span_entry(n, n + 1) for n in range(MAX_REGIONS + 1)]
    assert (SPAN_SCHEMA.parse_result(result, {}), SPAN_SCHEMA.find_warnings(result, {})) == (
        None,
        ["more than 10000 regions"],
    )


def test_polygons_aggregate_to_majority_area_despite_self_intersection():
    schema = LabelSchema.parse(QUESTION_CONFIGS["polygons"])
    polygons = [[(0, 0), (30, 0), (20, 20), (0, 20)], [(0, 0), (20, 0), (20, 20), (0, 30)]]
    polygons += [[(0, 0), (20, 0), (20, 20), (-2, 20), (-3, 19), (-3, 21), (0, 19)]]
    (aggregated,) = schema.aggregate(
        [schema.parse_result([build_entry(points=points, polygonlabels=["A"])], {}) for points in polygons]
    )
    assert shapely.Polygon(aggregated["points"]).area == pytest.approx(400, abs=1)


def test_key_points_are_measured_in_pixels_and_the_marker_size_is_ignored():
    schema = LabelSchema.parse(QUESTION_CONFIGS["key points"])
    answers = [
        schema.parse_result([build_entry(x=x, y=y, width=x, keypointlabels=["A"], metadata=WIDE_IMAGE_SIZE)], {})
        for x, y in ((50, 50), (55, 50), (50, 55), (50, 60))
    ]
    assert (
        schema.compute_agreement(answers[0], answers[1])
        == schema.compute_agreement(answers[0], answers[3])
        < schema.compute_agreement(answers[0], answers[2])
        == 1
    )
    assert schema.aggregate([answers[0], answers[2], answers[3]]) == answers[2]


@given(st.lists(st.lists(st.booleans(), min_size=24, max_size=24).filter(any), min_size=2, max_size=2))
def test_mask_overlap_equals_pixel_iou(pixels):
    schema, (a, b) = LabelSchema.parse(QUESTION_CONFIGS["masks"]), np.array(pixels)
    results = [
        [build_entry(rle=mask2rle(mask.reshape(4, 6).astype(np.uint8) * 255), brushlabels=["A"])] for mask in (a, b)
    ]
    iou = (a & b).sum() / (a | b).sum()
    expected = min(1, iou / 0.75) if iou > 0.25 else 0
    assert schema.compute_agreement(*(schema.parse_result(result, {}) for result in results)) == pytest.approx(expected)


def test_tracks_are_compared_at_interpolated_frames():
    schema = LabelSchema.parse(QUESTION_CONFIGS["video tracks"])

    def build_track_answer(*keyframes):
        sequence = [
            {"frame": frame, "x": x, "y": 0, "width": 10, "height": 10, "enabled": is_enabled}
            for frame, x, is_enabled in keyframes
        ]
        return schema.parse_result([build_entry("box", sequence=sequence, framesCount=100, labels=["A"])], {})

    reference = build_track_answer((1, 0, True), (41, 80, False))
    assert schema.compute_agreement(reference, build_track_answer((1, 0, True), (21, 40, True), (41, 80, False))) == 1
    assert schema.compute_agreement(reference, build_track_answer((1, 0, True), (41, 80, True))) == pytest.approx(
        0.41 / 0.75
    )


def build_relation_result(source_id, target_id, direction="right"):
    """Return a result with two spans and a relation between them."""
    relation = {
        "type": "relation",
        "from_id": source_id,
        "to_id": target_id,
        "direction": direction,
        "labels": ["knows"],
    }
    return [build_span_entry(10, 15, id=target_id), relation, build_span_entry(0, 5, id=source_id)]


def test_relations_are_compared_independently_of_region_ids():
    a, b, reversed_relation, bidirectional_relation = (
        SPAN_SCHEMA.parse_result(build_relation_result(*arguments), {})
        for arguments in (("x", "y"), ("y", "x"), ("x", "y", "left"), ("x", "y", "bi"))
    )
    assert a == b == SPAN_SCHEMA.parse_result(SPAN_SCHEMA.build_result(a, {}), {})
    assert (
        SPAN_SCHEMA.compute_agreement(a, reversed_relation)
        == SPAN_SCHEMA.compute_agreement(a, bidirectional_relation)
        == SPAN_SCHEMA.compute_agreement(a, build_span_answer((0, 5), (10, 15)))
        == 0
    )
    assert SPAN_SCHEMA.aggregate([reversed_relation, a, b]) == a
    assert LabelSchema.parse(QUESTION_CONFIGS["spans"], selected_names=["q"]).parse_result(
        build_relation_result("x", "y"), {}
    ) == build_span_answer((0, 5), (10, 15))


def test_image_rotation_does_not_change_box_coordinates():
    schema = build_schema(IMAGE, build_control("RectangleLabels", LABELS))
    value = {"x": 10, "y": 20, "width": 30, "height": 5, "rotation": 0, "rectanglelabels": ["A"]}
    size = {"original_width": 80, "original_height": 40}
    axis_aligned, rotated = (
        schema.parse_result([build_entry(metadata=size | {"image_rotation": rotation}, **value)], {})
        for rotation in (0, 90)
    )
    assert axis_aligned == rotated and axis_aligned[0]["rotation"] == 0
