"""The formats stored in Label Studio. The literals are format 1, which every later release must read."""

import json

from hypothesis import given
from hypothesis import strategies as st

from label_triage.audit.records import ProofRound, SequentialTest
from label_triage.settings import Settings
from label_triage.studio.connection import UPGRADE_CHECKPOINT, Connection, parse_connection
from label_triage.studio.task_record import parse_record, serialize_record

RECORD = {
    "format": 1,
    "task": 12,
    "route": "accepted",
    "seed": True,
    "votes_wanted": 3,
    "reason": "Its votes mostly agree.",
    "difficulty": 0.12,
    "label": "Billing",
    "confidence": 0.985,
    "basis": "0a1b2c3d",
    "spare_slots": 1,
    "reversals": 1,
    "mark": {"since": 0, "label": "a1b2c3d4e5f6"},
    "audit": {"round": 1, "label": "Billing", "chance": 0.25},
}
CONNECTION = {
    "format": 1,
    "project": 7,
    "expert_project": 8,
    "connected": True,
    "settings": {"target_accuracy": 0.95, "experts": ["ada@example.com"]},
    "manager": 1,
    "restore": {"maximum_annotations": 3},
    "overlaps": {"5": [11, 12]},
    "config": 123,
    "seed": {"fraction": 0.05, "votes": 3, "cut": 0.047, "through": 1000, "asked": 456},
    "seeded": True,
    "backend_url": "http://127.0.0.1:9090",
    "backend": 2,
    "backend_title": "label-triage",
    "webhooks": True,
    "rounds": [
        {
            "full": True,
            "seed": 0,
            "cutoff": 99,
            "size": 100,
            "population": 400,
            "decided": 500,
            "tasks": 500,
            "allowance": 100,
        },
    ],
}
JSON = st.recursive(st.none() | st.booleans() | st.floats() | st.text(), lambda inner: st.lists(inner, max_size=3))


def test_format_1_is_parsed_without_loss():
    assert serialize_record(*parse_record(RECORD, 12)) == RECORD | {"format": 3, "revision": 0}
    description = f"Ask Ada.\n\nlabel-triage settings (change them with the connect command): {json.dumps(CONNECTION)}"
    added_fields = {
        "format": 3,
        "checkpoints": [UPGRADE_CHECKPOINT],
        "departed": {},
        "expert_terms": [],
        "member_ids": {},
        "settings": CONNECTION["settings"] | {"audit": 100},
        "rounds": [CONNECTION["rounds"][0] | {"alpha": 0.036, "upper_alpha": 0.02}],
    }
    assert json.loads(parse_connection(description, 8).to_json()) == CONNECTION | added_fields


def parse_format_2(**changes) -> Connection:
    stored = CONNECTION | {"format": 2, "checkpoints": [77]} | changes
    return parse_connection(f"label-triage settings (change them with the connect command): {json.dumps(stored)}", 8)


def test_an_audit_of_format_2_keeps_its_size_its_alphas_and_its_checkpoints():
    full = CONNECTION["rounds"][0]
    connection = parse_format_2(rounds=[full | {"full": False}, full, full | {"allowance": 160}])
    assert [item.alpha for item in connection.rounds] == [0.0005, 0.036, 0.0065]
    assert [item.upper_alpha for item in connection.rounds] == [0.01, 0.02, 0.005]
    assert (connection.settings.audit, connection.settings.requires_proof) == (160, False)
    assert connection.checkpoints == (77,)


def test_an_unfinished_project_of_format_2_gets_a_proof():
    assert parse_format_2(rounds=[CONNECTION["rounds"][0] | {"full": False}]).settings.requires_proof


def test_the_rounds_of_a_proof_round_trip():
    test = SequentialTest(metric="recall", class_name="spam", rate=0.25, alpha=0.04, planned_errors=3, planned_bound=20)
    rounds = (
        ProofRound(seed=1, tests=(test,), size=9, tasks=50, errors=((2, (0.1, 7)),)),
        ProofRound(seed=1, raised=(0,), size=0, tasks=50),
    )
    connection = parse_format_2()
    connection = connection.copy_with(rounds=(*connection.rounds, *rounds))
    assert parse_connection(connection.embed_in_description(""), 8) == connection


def test_a_record_or_connection_copied_from_another_id_is_ignored():
    assert parse_record(RECORD, 13) == (None, 0)
    assert parse_connection(Connection(**CONNECTION).embed_in_description(""), 9) is None


@given(st.sampled_from(sorted(RECORD)), JSON)
def test_a_corrupt_record_is_parsed_or_ignored(key, value):
    record, _ = parse_record(RECORD | {key: value}, 12)
    assert record is None or record.route == "accepted"


@given(st.text(), st.lists(st.text(), max_size=3))
def test_a_connection_round_trips_through_any_description_and_preserves_it(description, questions):
    connection = Connection(**CONNECTION).copy_with(format=3, settings=Settings(questions=tuple(questions)))
    embedded = connection.embed_in_description(description)
    assert parse_connection(embedded, 8) == connection and connection.embed_in_description(embedded) == embedded
    assert embedded.startswith(description.strip())
