"""Loading the same simulated votes from each supported file format, and loading predictions."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from label_triage import replay_votes
from label_triage.cli import build_app
from label_triage.errors import TriageError
from label_triage.replay.exports import OWN_VERSION_PREFIX
from label_triage.replay.loaders import load_dataset
from label_triage.studio.hooks import is_own_version

LABELS = [["yes", "yes", "no"], ["no", "no", "no"], ["yes", "no", "yes"], ["no", "no", "yes"], ["yes", "yes", "yes"]]
TEXTS = [f"Review {index}, in short" for index in range(len(LABELS))]
VOTES = pd.DataFrame(
    [(item, TEXTS[item], worker, label) for item, row in enumerate(LABELS) for worker, label in enumerate(row, 1)],
    columns=["item", "text", "worker", "label"],
)
WIDE = pd.DataFrame(LABELS, columns=["Ann", "Bob", "Cy"]).assign(text=TEXTS)
FLAT_EXPORT = VOTES.set_axis(["id", "text", "annotator", "mood"], axis=1).assign(annotation_id=VOTES.index, lang="en")
MTURK = VOTES.set_axis(["HITId", "Input.text", "WorkerId", "Answer.mood"], axis=1).assign(
    AssignmentStatus="Approved", Title="Rate it", **{"Answer.comment": ["", "", "ok"] * 5}
)
TABLES = {
    "long": VOTES,
    "long with other names": VOTES.set_axis(["Review ID", "Text", "Rater", "Mood"], axis=1),
    "long with no id": VOTES.drop(columns="item"),
    "wide": WIDE,
    "wide with a majority": WIDE.set_axis(["rater 1", "rater 2", "rater 3", "text"], axis=1).assign(majority=WIDE.Ann),
    "Label Studio": FLAT_EXPORT,
    "MTurk": pd.concat([MTURK.head(1).assign(WorkerId=9, AssignmentStatus="Rejected"), MTURK]),
    "MTurk radio buttons": MTURK.drop(columns="Answer.mood").assign(
        **{f"Answer.mood.{label}": VOTES.label == label for label in ("yes", "no")}
    ),
    "Toloka": VOTES.drop(columns="item").set_axis(["INPUT:text", "ASSIGNMENT:worker_id", "OUTPUT:mood"], axis=1),
}


def make_result(label):
    return [{"from_name": "mood", "to_name": "text", "type": "choices", "value": {"choices": [label]}}]


def make_task(task_id, text, annotations, key="annotations"):
    rows = [{"completed_by": worker, "result": make_result(label)} for worker, label in annotations]
    return {"id": task_id, "data": {"text": text}, key: rows}


def write_json(path, records):
    path.write_text(json.dumps(records))
    return path


def assert_has_votes(dataset):
    assert [[dataset.answers[index] for index in row] for row in dataset.votes.answer.reshape(-1, 3)] == LABELS
    assert (len(dataset), len(dataset.annotators)) == (5, 3)
    assert [row[-1].value for row in dataset.contents] == TEXTS


@pytest.mark.parametrize("separator", [",", ";", "\t", "xlsx"])
@pytest.mark.parametrize("layout", TABLES)
def test_table_layouts_load_identically(tmp_path, layout, separator):
    if separator == "xlsx":
        TABLES[layout].to_excel(path := tmp_path / "votes.xlsx", index=False, startrow=2)
    else:
        (path := tmp_path / "votes.csv").write_text(
            "Votes, final\n\n" + TABLES[layout].to_csv(index=False, sep=separator)
        )
    assert_has_votes(load_dataset(path))


@pytest.mark.parametrize(
    "records",
    [
        FLAT_EXPORT.to_dict("records"),
        [make_task(item, TEXTS[item], enumerate(row), "completions") for item, row in enumerate(LABELS)],
        [make_task(vote.item, vote.text, [(vote.worker, vote.label)]) for vote in VOTES.itertuples()],
        [make_task(vote.Index, vote.text, [(vote.worker, vote.label)]) for vote in VOTES.itertuples()],
        [make_task(item, TEXTS[item], enumerate(row)) for item, row in enumerate(LABELS)] * 2,
    ],
    ids=["JSON-MIN", "completions", "repeated ids", "repeated data", "concatenated exports"],
)
def test_json_layouts_load_identically(tmp_path, records):
    assert_has_votes(load_dataset(write_json(tmp_path / "export.json", records)))


@pytest.mark.parametrize("file_format", ["json", "export", "sheet"])
def test_one_file_per_annotator_is_joined_on_content(tmp_path, file_format):
    for worker, votes in VOTES.groupby("worker"):
        if file_format == "json":
            tasks = [make_task(vote.Index, vote.text, [(1, vote.label)]) for vote in votes.itertuples()]
            write_json(tmp_path / f"{worker}.json", tasks)
        elif file_format == "export":
            FLAT_EXPORT.loc[votes.index].assign(id=votes.index, annotator=1).to_csv(tmp_path / f"{worker}.csv")
        else:
            votes[["text", "label"]].to_csv(tmp_path / f"{worker}.csv", index=False)
    assert_has_votes(load_dataset(tmp_path))


def test_uploads_are_joined_on_their_original_name(tmp_path):
    for worker, votes in FLAT_EXPORT.groupby("annotator"):
        images = [f"/data/upload/{worker}/{index:08x}-{item}.png" for index, item in votes.id.items()]
        votes.drop(columns="text").assign(id=votes.index, annotator=1, image=images).to_csv(tmp_path / f"{worker}.csv")
    dataset = load_dataset(tmp_path)
    assert (list(dataset.item_ids), len(dataset.votes.task)) == ([f"{item}.png" for item in range(5)], 15)


def test_flattened_spans_are_parsed(tmp_path):
    cells = json.dumps([{"start": 0, "end": 6, "text": "Review", "labels": ["Noun"]}])
    FLAT_EXPORT.assign(mood=cells).to_csv(tmp_path / "export.csv", index=False)
    ((span,),) = load_dataset(tmp_path / "export.csv").answers
    assert (span["start"], span["end"], span["labels"]) == (0, 6, ["Noun"])


@pytest.mark.parametrize("layout", ["Label Studio", "long with other names"])
def test_unanimous_votes_and_an_edited_text_do_not_change_the_label_column(tmp_path, layout):
    table = TABLES[layout].rename(columns=str.lower).assign(mood=[LABELS[item][0] for item in VOTES.item])
    table.loc[1, "text"] += "!"
    table.to_csv(tmp_path / "votes.csv", index=False)
    dataset = load_dataset(tmp_path)
    assert (dataset.schema.classes, dataset.contents[0][-1].value) == (("no", "yes"), TEXTS[0])


def test_a_numbered_annotator_with_unique_labels_is_kept(tmp_path):
    WIDE.set_axis(["coder1", "coder2", "coder3", "text"], axis=1).assign(coder3="maybe").to_csv(tmp_path / "sheet.csv")
    assert load_dataset(tmp_path).annotators == ["coder1", "coder2", "coder3"]


def test_toloka_control_tasks_are_gold(tmp_path):
    table = TABLES["Toloka"].assign(**{"GOLDEN:mood": ["no"] * 3 + [""] * 12})
    table.to_csv(tmp_path / "assignments.tsv", sep="\t", index=False)
    assert load_dataset(tmp_path / "assignments.tsv").gold.tolist() == [0, -1, -1, -1, -1]


def test_ambiguous_label_error_names_the_candidates_and_the_flag(tmp_path):
    MTURK.assign(**{"Answer.tone": ["a", "b", "b"] * 5}).to_csv(path := tmp_path / "batch.csv", index=False)
    with pytest.raises(TriageError, match=r"could be answer.mood, answer.tone\. Pass --column label=NAME"):
        load_dataset(path)
    with pytest.raises(TriageError, match=r"'mood', which is not a column; .* has hitid, "):
        load_dataset(path, columns=["label=mood"])
    assert_has_votes(load_dataset(path, columns=["label=Answer.mood"]))


@pytest.mark.parametrize("cell", ["04.03.2021", "1,500"])
def test_an_unparsable_content_field_is_read_as_text(tmp_path, cell):
    VOTES.assign(sold=cell).to_csv(tmp_path / "votes.csv", index=False)
    assert load_dataset(tmp_path).contents[0][0].value == cell


def test_export_has_predictions_prefills_and_lead_times(tmp_path):
    tasks = [make_task(item, TEXTS[item], enumerate(row)) for item, row in enumerate(LABELS[:2])]
    own_version = OWN_VERSION_PREFIX + "1"
    assert is_own_version(own_version)
    tasks[0]["predictions"] = [
        {"id": 7, "model_version": "v1", "result": make_result("no"), "score": 0.25},
        {"id": 8, "model_version": own_version, "result": make_result("no")},
        {"id": 9, "model_version": "v2", "result": make_result("I cannot say")},
    ]
    tasks[0]["annotations"][1] |= {"parent_prediction": 7, "lead_time": 1.5}
    tasks[1]["predictions"] = [10]
    tasks[1]["annotations"][0]["prediction"] = {"id": 10, "model_version": "v1", "result": make_result("yes")}
    dataset = load_dataset(write_json(tmp_path / "export.json", tasks))
    models = dataset.model_votes
    assert dataset.schema.classes == ("no", "yes")
    assert (models.names, models.task_ids.tolist(), models.answer.tolist()) == (("v1",), [1, 2], [0, 1])
    np.testing.assert_equal(models.score, [0.25, np.nan])
    assert dataset.votes.prefill.tolist() == [-1, 0, -1, 1, -1, -1]
    np.testing.assert_equal(dataset.votes.lead_seconds[:3], [np.nan, 1.5, np.nan])


PREDICTIONS = pd.DataFrame(
    {
        "item": [0, 4, 1, 2],
        "model": ["a", "a", "b", "b"],
        "label": ["YES", "no", "no", "Sorry"],
        "score": [0.5, *[None] * 3],
    }
)
ITEMS = pd.DataFrame({"item": range(5), "gold": ["yes", "no", "no", "no", "yes"]})


def test_predictions_add_no_class_and_can_be_selected():
    dataset = replay_votes(ITEMS, VOTES, predictions=PREDICTIONS).dataset
    assert dataset.schema.classes == ("no", "yes")
    assert dataset.notes == ("Ignored 1 predictions of b that do not answer the question.",)
    assert dataset.model_votes.task_ids.tolist() == [1, 2, 5]
    assert dataset.head(1).model_votes.names == ("a",)
    assert dataset.select_models(["b"]).model_votes.task_ids.tolist() == [2]
    with pytest.raises(TriageError, match=r"--models names 'c'.* has a, b\."):
        replay_votes(ITEMS, VOTES, predictions=PREDICTIONS, models=["c"])


def test_summary_lists_models_and_compares_with_the_recorded_project(tmp_path):
    for name, frame in {"items": ITEMS, "votes": VOTES, "predictions": PREDICTIONS}.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    text, document = (
        CliRunner().invoke(build_app(), ["replay", str(tmp_path), *flags]).stdout for flags in ([], ["--json"])
    )
    summary = json.loads(document)
    assert (summary["recorded_cost_per_item"], summary["recorded_accuracy"], summary["model_labels"]) == (3, 0.8, 0)
    assert [(model["name"], model["task_count"]) for model in summary["models"]] == [("a", 2), ("b", 1)]
    assert "majority vote has an accuracy of 80.00%" in text and "Models     a: 2 items" in text
