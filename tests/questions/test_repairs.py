"""Regions with a negative size, and regions that are partly or wholly out of bounds."""

import copy
import math

import numpy as np
import pytest
import shapely
from hypothesis import assume, given
from hypothesis import strategies as st
from shapely import affinity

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
from tests.questions.editor import build_task_data, simulate_result

NORMALIZED = "a region of negative size, which was normalised"
CLIPPED = "a partly out-of-bounds region, which was clipped"
DROPPED = "a wholly out-of-bounds region, which was dropped"

SERIES = '<TimeSeries name="t" value="$series" valueType="json" timeColumn="at"><Channel column="v"/></TimeSeries>'
CONFIGS = QUESTION_CONFIGS | {"inline series": build_view(SERIES, build_control("TimeSeriesLabels", LABELS))}
DATA = {"text": "one two", "turns": [{"author": "A", "text": "hello"}], "series": {"at": [10, 20, 30], "v": [1, 2, 3]}}
METADATA = {"original_width": 200, "original_height": 100, "original_length": 60}
BOX_SCHEMA = LabelSchema.parse(QUESTION_CONFIGS["boxes"])


def build_box(x, y, width, height, rotation=0):
    """Return the coordinates of a box."""
    return {"x": x, "y": y, "width": width, "height": height, "rotation": rotation}


def build_ellipse(x, y, radius_x, radius_y):
    """Return the coordinates of an axis-aligned ellipse."""
    return {"x": x, "y": y, "radiusX": radius_x, "radiusY": radius_y, "rotation": 0}


def build_interval(start, end, *offsets):
    """Return the coordinates of an interval. `offsets` are its `startOffset` and `endOffset`, if any."""
    return {"start": start, "end": end} | dict(zip(("startOffset", "endOffset"), offsets, strict=False))


def build_track(*keyframes):
    """Return the coordinates of a track. Each of `keyframes` is (frame, x, width, is_enabled)."""
    sequence = [
        {"frame": frame} | build_box(x, 10, width, 10) | {"enabled": is_enabled}
        for frame, x, width, is_enabled in keyframes
    ]
    return {"sequence": sequence, "framesCount": 200}


def build_region_entry(question_type, coordinates, region_id="r"):
    """Return an entry with the label A for the config of `question_type`."""
    label_keys = {"boxes": "rectangle", "ellipses": "ellipse", "polygons": "polygon", "key points": "keypoint"}
    label_keys |= {"inline series": "timeseries", "video segments": "timeline"}
    label_keys |= {"dialogue spans": "paragraph", "html spans": "hypertext"}
    labels = {label_keys.get(question_type, "") + "labels": ["A"]}
    return build_entry("box" if question_type == "video tracks" else "q", region_id, METADATA, **coordinates, **labels)


@pytest.mark.parametrize(
    ("question_type", "original", "expected", "warnings"),
    [
        ("boxes", build_box(40, 40, -30, -20), build_box(10, 20, 30, 20), [NORMALIZED]),
        ("boxes", build_box(50, 50, -10, 20, 90), build_box(50, 30, 10, 20, 90), [NORMALIZED]),
        ("boxes", build_box(-10, 90, 30, 30), build_box(0, 90, 20, 10), [CLIPPED]),
        ("boxes", build_box(10, 10, 50_000, 5), build_box(10, 10, 90, 5), [CLIPPED]),
        ("boxes", build_box(10, 10, -30, 5), build_box(0, 10, 10, 5), [CLIPPED, NORMALIZED]),
        ("boxes", build_box(50, 80, 20, 20, 90), build_box(50, 80, 10, 20, 90), [CLIPPED]),
        ("boxes", build_box(105, 50, 20, 20, 180), build_box(100, 50, 15, 20, 180), [CLIPPED]),
        ("ellipses", build_ellipse(50, 50, -5, 8), build_ellipse(50, 50, 5, 8), [NORMALIZED]),
        (
            "polygons",
            {"points": [[80, 0], [120, 0], [80, 40]]},
            {"points": [[80, 0], [100, 0], [100, 20], [80, 40]], "closed": True},
            [CLIPPED],
        ),
        ("audio segments", build_interval(9, 4) | {"channel": 0}, build_interval(4, 9) | {"channel": 0}, [NORMALIZED]),
        ("audio segments", build_interval(-2, 70) | {"channel": 0}, build_interval(0, 60) | {"channel": 0}, [CLIPPED]),
        ("inline series", build_interval(25, 5), build_interval(10, 25) | {"instant": False}, [CLIPPED, NORMALIZED]),
        (
            "video segments",
            {"ranges": [build_interval(9, -3)]},
            {"ranges": [build_interval(1, 9)]},
            [CLIPPED, NORMALIZED],
        ),
        ("spans", build_interval(20, 4), build_interval(4, 7) | {"text": "two"}, [CLIPPED, NORMALIZED]),
        ("spans", build_interval(-1, 3), build_interval(0, 3) | {"text": "one"}, [CLIPPED]),
        ("dialogue spans", build_interval("3", "0", 2, 1), build_interval("0", "0", 1, 5), [CLIPPED, NORMALIZED]),
        ("html spans", build_interval("/p", "/p", 5, 1), build_interval("/p", "/p", 1, 5), [NORMALIZED]),
        ("video tracks", build_track((1, 30, -20, True)), build_track((1, 10, 20, True)), [NORMALIZED]),
        ("video tracks", build_track((1, 90, 20, True)), build_track((1, 90, 10, True)), [CLIPPED]),
    ],
)
def test_a_region_is_normalized_and_clipped(question_type, original, expected, warnings):
    schema, result, expected_result = (
        LabelSchema.parse(CONFIGS[question_type]),
        [build_region_entry(question_type, original)],
        [build_region_entry(question_type, expected)],
    )
    assert schema.parse_result(result, DATA) == schema.parse_result(expected_result, DATA) is not None
    assert (schema.find_warnings(result, DATA), schema.find_warnings(expected_result, DATA)) == (warnings, [])
    assert schema.repair_result(result, DATA) == expected_result


@pytest.mark.parametrize(
    ("question_type", "inside", "outside"),
    [
        ("boxes", build_box(0, 0, 100, 100), build_box(100, 10, 5, 5)),
        ("boxes", build_box(95, 50, 2, 2, 30), build_box(-1, 50, 20, 20, 180)),
        ("boxes", build_box(1, 1, 5, 5), build_box(0, 50, 20, 20, 180)),
        ("boxes", build_box(1, 1, 5, 5), build_box(1e12, 50, 20, 20)),
        ("boxes", build_box(1, 1, 5, 5), build_box(150, 50, 0, 20)),
        ("ellipses", build_ellipse(103, 50, 5, 5), build_ellipse(104, 104, 5, 5)),
        ("polygons", {"points": [[0, 0], [100, 0], [0, 100]]}, {"points": [[90, 130], [130, 90], [130, 130]]}),
        ("key points", {"x": 100, "y": 0}, {"x": 50, "y": -1}),
        ("audio segments", build_interval(60, 60), build_interval(60, 65)),
        ("inline series", build_interval(10, 10), build_interval(31, 40)),
        ("video segments", {"ranges": [build_interval(1, 1)]}, {"ranges": [build_interval(-5, -1)]}),
        ("spans", build_interval(0, 7), build_interval(7, 12)),
        ("dialogue spans", build_interval(0, 0, 0, 5), build_interval(1, 1, 0, 5)),
        ("video tracks", build_track((1, 0, 100, True)), build_track((1, 110, 5, True), (9, 150, 5, False))),
        ("video tracks", build_track((200, 0, 9, True)), build_track((201, 0, 9, True))),
    ],
)
def test_a_region_wholly_out_of_bounds_is_dropped(question_type, inside, outside):
    schema, kept, dropped = (
        LabelSchema.parse(CONFIGS[question_type]),
        build_region_entry(question_type, inside),
        build_region_entry(question_type, outside, "outside"),
    )
    assert schema.parse_result([dropped, kept], DATA) == schema.parse_result([kept], DATA) is not None
    assert (schema.find_warnings([dropped, kept], DATA), schema.find_warnings([kept], DATA)) == ([DROPPED], [])
    assert schema.repair_result([dropped, kept], DATA) == [kept]
    assert schema.parse_result([dropped], DATA) is None  # not a vote for "no regions"


def build_pixel_polygon(box):
    """Return `box` as a shapely polygon in the pixels of a 200 by 100 image."""
    x, y = 2 * box["x"], box["y"]
    return affinity.rotate(shapely.box(x, y, x + 2 * box["width"], y + box["height"]), box["rotation"], origin=(x, y))


@given(*[st.integers(-150, 150)] * 4, st.sampled_from([0, 90, 180, 270]) | st.integers(0, 359))
def test_a_repaired_box_covers_the_same_pixels_and_needs_no_further_repair(x, y, width, height, rotation):
    assume(width and height)
    box, image = build_box(x, y, width, height, rotation), shapely.box(0, 0, 200, 100)
    visible = build_pixel_polygon(box).intersection(image)
    repaired = BOX_SCHEMA.repair_result([build_region_entry("boxes", box)], {})
    if not repaired:
        assert visible.area < 0.01
        return
    polygon = build_pixel_polygon(repaired[0]["value"])
    assert visible.area > 0
    assert shapely.hausdorff_distance(polygon.intersection(image), visible) < 0.05
    assert rotation % 90 or math.isclose(polygon.area, visible.area, abs_tol=0.1)
    assert BOX_SCHEMA.find_warnings(repaired, {}) == []


def test_a_polygon_that_the_border_splits_keeps_both_parts():
    schema, points = (
        LabelSchema.parse(QUESTION_CONFIGS["polygons"]),
        [[90, 0], [120, 0], [120, 30], [90, 30], [90, 20], [110, 20]],
    )
    (region,) = schema.parse_result([build_region_entry("polygons", {"points": [*points, [110, 10], [90, 10]]})], {})
    assert np.max(region["points"]) == 100
    assert shapely.Polygon(region["points"]).area == 200


def test_a_track_that_crosses_the_video_is_clipped_in_every_frame():
    schema = LabelSchema.parse(QUESTION_CONFIGS["video tracks"])
    result = [build_region_entry("video tracks", build_track((1, -40, 20, True), (81, 120, 20, True)))]
    (region,) = schema.parse_result(result, {})
    frames, lefts, widths, enabled = (
        [keyframe[name] for keyframe in region["sequence"]] for name in ("frame", "x", "width", "enabled")
    )
    visible_frames = np.arange(12, 71)
    expected_lefts = -40 + 2 * (visible_frames - 1)
    assert (frames[0], frames[-1], enabled) == (12, 70, [True] * (len(frames) - 1) + [False])
    assert np.interp(visible_frames, frames, lefts) == pytest.approx(expected_lefts.clip(0))
    assert np.interp(visible_frames, frames, np.add(lefts, widths)) == pytest.approx((expected_lefts + 20).clip(0, 100))
    assert schema.find_warnings(schema.repair_result(result, {}), {}) == []


@pytest.mark.parametrize("selected_names", [(), ("scene",)])
def test_repair_applies_to_labels_answers_and_relations_of_region(selected_names):
    controls = (
        build_control("Rectangle", name="box"),
        build_control("Labels", LABELS),
        build_control("Choices", CHOICES, name="scene"),
    )
    schema = build_schema(
        IMAGE, *controls, build_control("TextArea", name="note", perRegion="true"), selected_names=selected_names
    )

    def build_region_entries(region_id, *coordinates):
        values = {"box": {}, "q": {"labels": ["A"]}, "note": {"text": ["blurred"]}}
        return [
            build_entry(name, region_id, {"score": 1}, **build_box(*coordinates), **value)
            for name, value in values.items()
        ]

    kept_relation, dropped_relation = ({"type": "relation", "from_id": "a", "to_id": target} for target in "bc")
    other_entries = [
        build_entry("scene", choices=["A"]),
        build_entry("removed", x=500),
        build_entry("box", "d", x="?"),
        kept_relation,
    ]
    other_entries += build_region_entries("b", 1.23456789, 1, 5, 5)
    result = [
        *build_region_entries("a", 40, 10, -30, 5),
        *build_region_entries("c", 200, 0, 5, 5),
        dropped_relation,
        *other_entries,
    ]
    original = copy.deepcopy(result)
    assert schema.repair_result(result, {}) == [*build_region_entries("a", 10, 10, 30, 5), *other_entries]
    assert result == original


def test_label_entry_with_stale_coordinates_is_kept():
    schema = LabelSchema.parse(QUESTION_CONFIGS["boxes with answers"])
    result = [
        build_entry("box", "a", **build_box(1, 1, 5, 5)),
        build_entry("q", "a", **build_box(200, 1, 5, 5), labels=["A"]),
    ]
    assert schema.repair_result(result, {}) == result


def test_span_repair_preserves_per_region_text():
    schema = build_schema(
        TEXT, build_control("Labels", LABELS), build_control("TextArea", name="note", perRegion="true")
    )
    result = [
        build_entry("q", "a", start=4, end=9, labels=["A"]),
        build_entry("note", "a", start=4, end=9, text=["a number"]),
    ]
    assert schema.repair_result(result, DATA)[1] == build_entry("note", "a", start=4, end=7, text=["a number"])


@pytest.mark.parametrize("question_type", QUESTION_CONFIGS)
def test_a_valid_result_is_not_changed(question_type):
    data = build_task_data(QUESTION_CONFIGS[question_type])
    result = simulate_result(QUESTION_CONFIGS[question_type], data, 1, 1)
    assert LabelSchema.parse(QUESTION_CONFIGS[question_type]).repair_result(result, data) == result
