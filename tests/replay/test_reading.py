"""Loading datasets from CSV files in common dialects, and from Label Studio exports."""

import gzip
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from label_triage.errors import TriageError
from label_triage.replay.loaders import load_dataset

ITEMS_CSV = "item,gold,text,price\na,Café,crème,1.5\nb,Tea,green,20\n"
VOTES_CSV = "item,worker,label\na,w1,Café\nb,w1,Tea\na,w2,Tea\nb,w2,Tea\na,w3,Café\n"
CSV_DIALECTS = {
    "Excel's code page": lambda text: text.encode("cp1252"),
    "a byte order mark and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "Unicode text": lambda text: text.replace(",", "\t").encode("utf-16"),
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace("1.5", "1,5").encode(),
    "other letter case": lambda text: text.replace("item,", "Item,").replace("w2,Tea", "W2,TEA", 1).encode(),
    "a full stop after a label": lambda text: text.replace("w2,Tea", "w2,Tea.", 1).encode(),
    "a title and empty rows": lambda text: ("Our votes\n\n" + text.replace("\n", "\n,,\n")).encode(),
}


def write_dataset(directory, items=ITEMS_CSV, votes=VOTES_CSV, encode=str.encode):
    (directory / "items.csv").write_bytes(encode(items))
    (directory / "votes.csv.gz").write_bytes(gzip.compress(encode(votes)))
    return directory


def summarise_dataset(dataset):
    votes = [
        (int(task), dataset.answers[index])
        for task, index in zip(dataset.votes.task, dataset.votes.answer, strict=True)
    ]
    gold = [dataset.answers[index] if index >= 0 else None for index in dataset.gold]
    return votes, gold, [[content.value for content in row] for row in dataset.contents]


@pytest.mark.parametrize("encode", [str.encode, *CSV_DIALECTS.values()], ids=["clean", *CSV_DIALECTS])
def test_csv_dialects_load_identically(tmp_path, encode):
    assert summarise_dataset(load_dataset(write_dataset(tmp_path, encode=encode))) == (
        [(0, "Café"), (0, "Tea"), (0, "Café"), (1, "Tea"), (1, "Tea")],
        ["Café", "Tea"],
        [["crème", {"price": 1.5}], ["green", {"price": 20}]],
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"votes": VOTES_CSV + "z,w1,Tea\n"}, r"votes.csv.gz, row 7: item 'z' is not in"),
        ({"votes": VOTES_CSV + "b,w3,\n"}, r"votes.csv.gz, row 7: the label is empty"),
        ({"votes": VOTES_CSV + "b,w3,Tea,extra\n"}, r"row 7: there are 4 cells"),
        ({"votes": "item,worker\na,w1\n"}, r"header row that names the columns item and label"),
        ({"items": ITEMS_CSV + "a,Tea,again,1\n"}, r"items.csv, row 4: item 'a' is also in row 2"),
        ({"items": ITEMS_CSV.replace("1.5", '"1,500"')}, r"row 2: the comma in 1,500 could mark decimals or thousands"),
    ],
)
def test_malformed_table_error_names_file_row_and_cause(tmp_path, files, message):
    with pytest.raises(TriageError, match=message):
        load_dataset(write_dataset(tmp_path, **files))


def make_annotation(annotator_id, label, **flags):
    entry = {"from_name": "drink", "to_name": "text", "type": "choices", "value": {"choices": [label]}}
    return {"completed_by": annotator_id, "result": [entry], **flags}


EXPORT = [
    {
        "id": 5,
        "data": {"text": "crème", "triage_route": "expert"},
        "annotations": [
            make_annotation(1, "Café"),
            make_annotation(1, "Tea"),
            make_annotation(2, "Tea", was_cancelled=True),
        ],
    },
    {
        "id": 6,
        "data": {"text": "green"},
        "annotations": [make_annotation(1, "Tea"), make_annotation(3, "Tea", ground_truth=True)],
    },
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_skips_repeats_and_ground_truth_are_not_votes(tmp_path, encoding):
    (tmp_path / "export.json").write_text(json.dumps(EXPORT, ensure_ascii=False), encoding)
    assert summarise_dataset(load_dataset(tmp_path / "export.json")) == (
        [(0, "Café"), (1, "Tea")],
        [None, "Tea"],
        [["crème"], ["green"]],
    )


@given(st.integers(0, 80), st.integers(0, 8), st.text('",;\n|[]1 \0é', max_size=8), st.booleans())
def test_corrupt_table_loads_or_raises_triage_error(tmp_path_factory, index, deleted_count, junk, corrupt_items):
    name, text = ("items", ITEMS_CSV) if corrupt_items else ("votes", VOTES_CSV)
    with suppress(TriageError):
        dataset = load_dataset(
            write_dataset(tmp_path_factory.mktemp("set"), **{name: text[:index] + junk + text[index + deleted_count :]})
        )
        assert len(dataset.gold) == len(dataset) > dataset.votes.task.max()


@given(st.data(), st.sampled_from([None, True, -1, 1.5, "", "\0", [], [[]], {}, {"id": []}]))
def test_corrupt_export_loads_or_raises_triage_error(tmp_path_factory, data, junk):
    tasks = container = json.loads(json.dumps(EXPORT))
    while True:
        key = data.draw(st.sampled_from(list(container) if isinstance(container, dict) else range(len(container))))
        if not isinstance(container[key], dict | list) or not data.draw(st.integers(0, 4)):
            break
        container = container[key]
    container[key] = junk
    (path := tmp_path_factory.mktemp("set") / "export.json").write_text(json.dumps(tasks))
    with suppress(TriageError):
        assert len(load_dataset(path)) == 2


def test_control_character_in_an_exported_label_raises_triage_error(tmp_path):
    tasks = [{"data": {"text": "green"}, "annotations": [make_annotation(1, "Tea"), make_annotation(2, "T\0a")]}]
    (tmp_path / "export.json").write_text(json.dumps(tasks))
    with pytest.raises(TriageError, match="not valid in XML"):
        load_dataset(tmp_path / "export.json")
