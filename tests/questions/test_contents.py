"""Extraction of the task content that a config displays."""

import pytest

from tests.questions.configs import build_control, build_schema

TURNS = [{"author": "A", "text": "hi"}]
SERIES = '<TimeSeries name="t" value="$s" sep=";"><Channel column="v"/></TimeSeries>'


@pytest.mark.parametrize(
    ("tags", "data", "expected"),
    [
        ('<Text name="t" value="$a"/>', {"a": "shown", "b": "hidden"}, [("text", "shown", None)]),
        ('<Text name="t" value="$a"/>', {"$undefined$": "old"}, [("text", "old", None)]),
        ('<Text name="t" value="$undefined$"/>', {"$undefined$": "old"}, [("text", "old", None)]),
        ('<Text name="t" value="$a"/>', {"a": None}, []),
        ('<Text name="t" value="$a.b[1].c"/>', {"a": {"b": [0, {"c": "deep"}]}}, [("text", "deep", None)]),
        ('<Text name="t" value="Q: $q. A: $a"/>', {"q": "why", "a": "so"}, [("text", "Q: why. A: so", None)]),
        ('<Text name="t" value="$a" valueType="url"/>', {"a": "/a.txt"}, [("text", None, "/a.txt")]),
        ('<Text name="t" value="Age: $age"/>', {"age": 7}, [("numbers", {"age": 7}, None)]),
        ('<Text name="t" value="Read this"/><Header>$a</Header>', {"a": "title"}, [("text", "title", None)]),
        ('<Text name="t" value="$triage_route $triage_difficulty"/>', {"triage_route": "seed"}, []),
        ('<HyperText name="t" value="$a"/>', {"a": "<b>x</b>"}, [("html", "<b>x</b>", None)]),
        (
            '<Image name="t" value="$a"/>',
            {"a": "data:image/png;base64,AA"},
            [("image", None, "data:image/png;base64,AA")],
        ),
        ('<Image name="t" valueList="$a"/>', {"a": ["/1", 5, "/2"]}, [("image", None, "/1"), ("image", None, "/2")]),
        ('<Paragraphs name="t" value="$a"/>', {"a": TURNS}, [("dialogue", TURNS, None)]),
        (
            '<Paragraphs name="t" value="$a" nameKey="r" textKey="c" audioUrl="$b"/>',
            {"a": [{"r": "A", "c": "hi", "secret": 1}], "b": "/b.mp3"},
            [("dialogue", TURNS, None), ("audio", None, "/b.mp3")],
        ),
        (
            '<Table name="t" value="$row"/>',
            {"row": {"age": 3, "town": "Bath", "triage_difficulty": 0.2}},
            [("numbers", {"age": 3}, None), ("table", {"town": "Bath"}, None)],
        ),
        (SERIES, {"s": {"v": [1, 2], "hidden": [3, 4]}}, [("series", {"v": [1, 2]}, None)]),
        (SERIES, {"s": "/s.csv"}, [("series", {"columns": ["v"], "sep": ";"}, "/s.csv")]),
        ('<List name="t" value="$a"/>', {"a": [{"id": 1, "title": "x", "body": "y"}]}, [("text", "x\ny", None)]),
    ],
)
def test_only_displayed_data_is_extracted(tags, data, expected):
    contents = build_schema(tags, build_control("Rating")).extract_contents(data)
    assert [(content.medium, content.value, content.url) for content in contents] == expected
