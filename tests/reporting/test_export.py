import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_studio_sdk.converter import Converter

from label_triage.errors import TriageError
from label_triage.reporting.export import RESERVED_COLUMNS, export_labels
from label_triage.reporting.final_labels import list_labeled_tasks
from tests.support.dashboard import CONFIG, ProjectStateBuilder

TRAILING_CELLS = {
    "suspect_rank": None,
    "suspect_label": None,
    "suspect_score": None,
    "audit_round": None,
    "audit_drawn": False,
    "audit_label": None,
    "audit_wrong": None,
    "audit_errors": None,
    "audit_covered": 0,
    "audit_uncovered": 0,
}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)
NAMES = st.sampled_from(["text", "label", "data.label", "task", "meta", "meta.a", "a", "", "audit_round"])


def read_export(path):
    if path.suffix == ".csv":
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    text = path.read_bytes().decode()
    return json.loads(text) if path.suffix == ".json" else [json.loads(line) for line in text.split("\n")[:-1]]


def export_and_read(builder, path):
    export_labels(builder.state, path)
    return read_export(path)


def build_project(*task_data):
    builder = ProjectStateBuilder()
    for data in task_data:
        builder.add(data, {})
    return builder


@pytest.fixture
def project():
    builder = ProjectStateBuilder()
    builder.add(
        {"text": "naïve 猫"}, {1: "Billing", 2: "Billing"}, "accepted", label="Billing", confidence=0.9, difficulty=0.1
    )
    builder.answer(builder.add({"text": "two"}, {1: "Other"}, "expert", label="Other", difficulty=0.4), "Returns")
    builder.add({"text": "three"}, {1: "Other"}, "crowd")
    return builder


class TestRules:
    def get_labeled_task(self, *answers, route="expert", **settings):
        builder = ProjectStateBuilder(**settings)
        task = builder.add({}, {1: "Billing"}, route, label="Billing")
        for expert, answer in answers:
            builder.answer(task, answer, expert)
        labeled_task = list_labeled_tasks(builder.state)[0]
        return labeled_task.source, labeled_task.label

    def test_an_expert_answer_overrides_an_accepted_label_before_reconciliation(self):
        assert self.get_labeled_task((9, "Other"), route="accepted") == ("expert", "Other")

    def test_expert_answers_are_resolved_by_majority_then_recency(self):
        assert self.get_labeled_task((7, "Other"), (8, "Other"), (9, "Returns")) == ("expert", "Other")
        assert self.get_labeled_task((8, "Other"), (9, "Returns")) == ("expert", "Returns")

    def test_a_changed_answer_replaces_the_earlier_one(self):
        assert self.get_labeled_task((9, "Other"), (9, "Other"), (9, "Returns")) == ("expert", "Returns")

    def test_a_skip_is_not_an_answer(self):
        assert self.get_labeled_task((9, None)) == ("pending", None)
        assert self.get_labeled_task((9, None), route="accepted") == ("crowd", "Billing")

    def test_a_voter_or_unlisted_user_is_not_an_expert(self):
        assert (
            self.get_labeled_task((1, "Other"))
            == self.get_labeled_task((8, "Other"), experts=("9",))
            == ("pending", None)
        )

    @pytest.mark.parametrize(("late_vote", "source"), [("Billing", "crowd"), ("Other", "pending")])
    def test_an_unreconciled_vote_invalidates_the_label_only_if_it_disagrees(self, project, late_vote, source):
        project.state.tasks[1].annotations += (project.annotation(3, late_vote),)
        assert list_labeled_tasks(project.state)[0].source == source

    def test_a_label_whose_votes_were_deleted_is_pending(self, project):
        project.state.tasks[1].annotations = ()
        assert list_labeled_tasks(project.state)[0].source == "pending"


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_export_has_one_typed_row_per_task(project, tmp_path, suffix):
    assert [
        tuple(row.values())[: -len(TRAILING_CELLS)] for row in export_and_read(project, tmp_path / f"labels{suffix}")
    ] == [
        (1, "Billing", "crowd", 0.9, 0.1, [1, 2], "naïve 猫"),
        (2, "Returns", "expert", 1.0, 0.4, [4], "two"),
        (3, None, "pending", None, None, [], "three"),
    ]


def test_csv_is_utf8_with_a_bom_for_excel(project, tmp_path):
    path = tmp_path / "new directory" / "LABELS.CSV"
    assert export_labels(project.state, path) == {"crowd": 1, "expert": 1, "pending": 1}
    assert path.read_bytes().decode().split("\r\n")[:2] == [
        '\ufeff"task","label","source","confidence","difficulty","annotation_ids","text",'
        + ",".join(f'"{name}"' for name in TRAILING_CELLS),
        '"1","Billing","crowd","0.9","0.1","[1, 2]","naïve 猫","","","","","false","","","","0","1"',
    ]


@pytest.mark.parametrize("text", ["=1+1", "+SUM(A1)", "-2+3", "@x", "\t=1", "\r=1", "  =1", "＝1"])
def test_a_formula_is_escaped(tmp_path, text):
    assert export_and_read(build_project({text: text}), tmp_path / "a.csv")[0][f"'{text}"] == f"'{text}"


def test_numbers_and_plain_text_are_not_escaped(tmp_path):
    row = export_and_read(
        build_project({"a": -1.5, "b": "-1", "c": 'x;=1,"y"\nz', "d": {"k": "é"}}), tmp_path / "a.csv"
    )[0]
    assert [row[name] for name in "abcd"] == ["-1.5", "-1", 'x;=1,"y"\nz', '{"k": "é"}']


def test_a_field_with_a_reserved_name_is_kept(tmp_path):
    builder = build_project({"label": "mine", "data.label": "also mine", "meta.batch": 1})
    builder.state.tasks[1].meta = {"batch": 2}
    row = export_and_read(builder, tmp_path / "a.jsonl")[0]
    assert {name: row[name] for name in row.keys() - RESERVED_COLUMNS} == TRAILING_CELLS | {
        "data.data.label": "mine",
        "data.label": "also mine",
        "meta.batch": 1,
        "meta.meta.batch": 2,
    }


@given(st.lists(st.tuples(st.dictionaries(NAMES, JSON), st.dictionaries(NAMES, JSON) | st.lists(JSON)), max_size=3))
def test_arbitrary_fields_are_exported_in_every_format(tmp_path_factory, tasks):
    builder, directory = build_project(*(data for data, _ in tasks)), tmp_path_factory.getbasetemp()
    for task, (_, meta) in zip(builder.state.tasks.values(), tasks, strict=True):
        task.meta = meta
    for row, (data, meta) in zip(export_and_read(builder, directory / "any.jsonl"), tasks, strict=True):
        assert list(row.values())[6 : -len(TRAILING_CELLS)] == [
            *data.values(),
            *(meta.values() if isinstance(meta, dict) else [meta]),
        ]
    assert [task["data"] for task in export_and_read(builder, directory / "any.json")] == [data for data, _ in tasks]
    assert (
        len(export_and_read(builder, directory / "any.csv"))
        == len(export_and_read(builder, directory / "any.parquet"))
        == len(tasks)
    )


def test_parquet_preserves_uniform_types_and_falls_back_to_strings(tmp_path):
    builder = build_project(
        {"n": 1, "v": [0.5, 1], "mixed": 1, "flag": True, "huge": 2**70, "nested": {}},
        {"n": 2.5, "v": None, "mixed": "one", "flag": 1, "huge": 1, "nested": {"a": [1, "b"]}},
    )
    export_labels(builder.state, tmp_path / "a.parquet")
    table = pq.read_table(tmp_path / "a.parquet")
    assert table.schema.field("label").type == pa.string()
    assert table.drop_columns([*RESERVED_COLUMNS, *TRAILING_CELLS]).to_pydict() == {
        "n": [1, 2.5],
        "v": [[0.5, 1], None],
        "mixed": ["1", "one"],
        "flag": ["true", "1"],
        "huge": [str(2**70), "1"],
        "nested": ["{}", '{"a": [1, "b"]}'],
    }


@pytest.mark.parametrize(("suffix", "text"), [(".csv", r"a\ud83d"), (".parquet", r"a\ud83d"), (".jsonl", "a\ud83d")])
def test_a_lone_surrogate_is_exported(tmp_path, suffix, text):
    assert export_and_read(build_project({"text": "a\ud83d"}), tmp_path / f"a{suffix}")[0]["text"] == text


def test_the_sdk_converts_our_label_studio_json(project, tmp_path):
    tasks = export_and_read(project, tmp_path / "labels.json")
    assert [len(task["annotations"]) for task in tasks] == [1, 1, 0]
    assert tasks[0]["meta"]["triage_export"]["annotation_ids"] == [1, 2]
    converter = Converter(CONFIG, str(tmp_path))
    for output_format in ("JSON_MIN", "CSV"):
        converter.convert(str(tmp_path / "labels.json"), str(tmp_path / "out"), output_format, is_dir=False)
    assert [row.get("topic") for row in read_export(tmp_path / "out/result.json")] == ["Billing", "Returns", None]
    assert [row["topic"] for row in read_export(tmp_path / "out/result.csv")] == ["Billing", "Returns", ""]


def test_an_experts_raw_result_is_exported_unchanged(tmp_path):
    builder = ProjectStateBuilder()
    result = [*builder.state.schema.build_result("Other", {}), {"from_name": "comment", "value": {"text": ["odd"]}}]
    builder.answer(builder.add({}, {}, "expert"), "Other", result=result)
    assert export_and_read(builder, tmp_path / "a.json")[0]["annotations"][0]["result"] == result


class TestFiles:
    def test_an_unknown_suffix_error_lists_the_supported_suffixes(self, project, tmp_path):
        with pytest.raises(TriageError, match=r"labels\.xlsx.*\.csv, \.jsonl, \.parquet"):
            export_labels(project.state, tmp_path / "labels.xlsx")

    @pytest.mark.parametrize("name", ["directory.csv", "file/labels.csv"])
    def test_an_unwritable_path_is_reported(self, project, tmp_path, name):
        (tmp_path / "directory.csv").mkdir()
        (tmp_path / "file").touch()
        with pytest.raises(TriageError, match="--out"):
            export_labels(project.state, tmp_path / name)

    def test_a_failed_write_leaves_the_old_file(self, tmp_path):
        path = tmp_path / "labels.jsonl"
        path.write_text("old")
        with pytest.raises(TypeError):
            export_labels(build_project({"text": "fine"}, {"text": object()}).state, path)
        assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])

    def test_overwriting_preserves_file_permissions(self, project, tmp_path):
        path = tmp_path / "labels.csv"
        path.touch(0o600)
        export_labels(project.state, path)
        assert path.stat().st_mode & 0o777 == 0o600
