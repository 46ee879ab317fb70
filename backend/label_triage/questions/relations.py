"""Relations between the regions of one answer, stored on their source region."""

from collections.abc import Mapping, Sequence
from typing import Any

from label_triage.questions.base import PARSE_ERRORS, Entry, ParseContext

Region = dict[str, Any]


def attach_relations(
    regions: list[Region], indices_by_id: Mapping[str, int], entries: Sequence[Entry], context: ParseContext
) -> None:
    """Add the relations in `entries` to `regions` in place, under the key `relations`.

    Region ids differ between annotators, so a relation's `to` is an index into `regions`.
    """
    relations: set[tuple[int, int, tuple[str, ...], bool]] = set()
    for entry in entries:
        try:
            endpoints = [indices_by_id.get(entry[key]) for key in ("from_id", "to_id")]
            labels = tuple(sorted({label.strip() for label in entry.get("labels") or []}))
        except PARSE_ERRORS:
            context.warnings.add("a relation that cannot be read")
            continue
        source, target = endpoints[::-1] if entry.get("direction") == "left" else endpoints
        if source is not None and target is not None:
            is_bidirectional = entry.get("direction") == "bi"
            source, target = sorted((source, target)) if is_bidirectional else (source, target)
            relations.add((source, target, labels, is_bidirectional))
        elif endpoints != [None, None]:
            context.warnings.add("a relation that leaves its object")
    for source, target, labels, is_bidirectional in sorted(relations):
        relation = {"to": target, "labels": list(labels), "direction": "bi" if is_bidirectional else "right"}
        regions[source].setdefault("relations", []).append(relation)


def build_entries(regions: Sequence[Region], ids: Sequence[str]) -> list[Entry]:
    """Return a relation entry for each relation in `regions`, whose region ids are `ids`."""
    return [
        {"type": "relation", "from_id": ids[source], "to_id": ids[relation["to"]]}
        | {"direction": relation["direction"], "labels": relation["labels"]}
        for source, region in enumerate(regions)
        for relation in region.get("relations", ())
    ]


def compute_agreement(a: Sequence[Region], b: Sequence[Region], matching: Mapping[int, int]) -> float:
    """Return the F1 score of two answers' relations. `matching` maps region indices in `a` to indices in `b`."""
    relations_a = _collect_relations(a, {i: matching.get(i, -1 - i) for i in range(len(a))})
    relations_b = _collect_relations(b, {j: j for j in range(len(b))})
    relation_count = len(relations_a) + len(relations_b)
    return 2 * len(relations_a & relations_b) / relation_count if relation_count else 1.0


def _collect_relations(regions: Sequence[Region], node_ids: Mapping[int, int]) -> set[tuple[Any, ...]]:
    return {
        (
            (frozenset if relation["direction"] == "bi" else tuple)((node_ids[source], node_ids[relation["to"]])),
            *relation["labels"],
        )
        for source, region in enumerate(regions)
        for relation in region.get("relations", ())
    }
