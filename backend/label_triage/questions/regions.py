"""All the regions on one object, with their labels, per-region answers and relations."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from label_triage.questions import relations
from label_triage.questions.base import (
    EPSILON,
    MAX_COMPARED_ANSWERS,
    PARSE_ERRORS,
    Answer,
    Candidate,
    Entry,
    ParseContext,
    QuestionType,
    ScalarQuestion,
    Weights,
    aggregate_optional,
    has_majority,
    parse_index,
    sum_weights_by_answer,
)
from label_triage.questions.config import Tag, TaskData
from label_triage.questions.relations import Region
from label_triage.questions.shape import Coordinates, ScoredPair, Shape, find_best_matching
from label_triage.questions.spans import Span

MAX_REGIONS = 10_000  # per answer; an input limit
SAME_LABEL_BONUS = 0.5  # added to a pair's overlap in clustering, to favour regions with equal labels
_NON_COORDINATE_KEYS = ("labels", "tool", "item", "answers", "relations")

Cluster = dict[int, Region]  # the regions that mark one object, by the index of their answer


@dataclass(frozen=True)
class Tool:
    """A control that creates regions."""

    control: Tag
    shape: Shape
    labels: ScalarQuestion | None  # the control itself, or a separate Labels control for a Rectangle


class Regions(QuestionType):
    """The answer is a sorted list of regions, each a dict of its coordinates and `labels`.

    Optional keys: `tool`, the control that created it, if the object has several; `item`, its image's index in a
    `valueList`; `answers`, the per-region answers by control name; `relations`, its outgoing relations.
    """

    has_repeated_members = True

    def __init__(
        self,
        target: Tag,
        tools: Sequence[Tool],
        region_questions: Mapping[str, ScalarQuestion],
        include_relations: bool,
    ) -> None:
        self._target = target
        self._tools = {tool.control.name: tool for tool in tools}
        self._default_tool = tools[0]
        self._region_questions = region_questions
        self._include_relations = include_relations
        self.title = " and ".join(dict.fromkeys(tool.shape.title for tool in tools))
        self.tolerance = max(tool.shape.tolerance for tool in tools)
        self._supports_aggregation = all(tool.shape.supports_aggregation for tool in tools)
        is_plain_span = (
            len(tools) == 1 and type(self._default_tool.shape) is Span and region_questions.keys() <= self._tools.keys()
        )
        self.text_object_name = target.name if is_plain_span else None
        """The object's name if answers consist only of labelled spans of plain text, and otherwise None."""

    def parse_entries(self, entries: Sequence[Entry], context: ParseContext) -> Answer | None:
        """Return the sorted regions, or None if there are more than MAX_REGIONS or none of those given is valid."""
        groups_by_id: defaultdict[Any, defaultdict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
        for index, entry in enumerate(entries):
            if entry.get("type") != "relation":
                groups_by_id[_get_region_id(entry, index)][entry["from_name"]].append(entry)
        if len(entries) > MAX_REGIONS * (2 + len(self._region_questions)) or len(groups_by_id) > MAX_REGIONS:
            context.warnings.add(f"more than {MAX_REGIONS} regions")
            return None
        parsed: list[tuple[Any, Region]] = []
        for region_id, group in groups_by_id.items():
            try:
                parsed += [(region_id, region) for region in self._parse_group(group, context)]
            except PARSE_ERRORS:
                context.warnings.add(f"a region on {self._target.name} that cannot be read")
        if groups_by_id and not parsed:
            return None
        regions = self._sort_regions([region for _, region in parsed])
        relation_entries = [entry for entry in entries if entry.get("type") == "relation"]
        if relation_entries and self._include_relations:
            indices_by_repr = {repr(region): index for index, region in enumerate(regions)}
            indices_by_id = {region_id: indices_by_repr[repr(region)] for region_id, region in parsed}
            relations.attach_relations(regions, indices_by_id, relation_entries, context)
        return regions

    def _parse_group(self, group: Mapping[str, list[Entry]], context: ParseContext) -> list[Region]:
        """Return the regions in entries that share an id: one, unless an import assigned the same id to several."""
        tool = next((tool for name, tool in self._tools.items() if name in group), None)
        if tool is None:
            return []
        answers = {}
        for name, question_type in self._region_questions.items():
            if name in group and name not in (tool.control.name, tool.labels and tool.labels.control.name):
                answers[name] = question_type.parse_entries(group[name], context)
        answers = {name: answer for name, answer in answers.items() if answer not in (None, [])}
        regions = []
        for entry in group[tool.control.name]:
            labels: Answer | None = []
            if tool.labels:
                label_entries = [entry] if tool.labels.control is tool.control else group.get(tool.labels.control.name)
                # a VideoRectangle stores its own labels
                if not label_entries and tool.labels.value_key in entry["value"]:
                    label_entries = [entry]
                if label_entries and label_entries[-1]["value"].get(tool.labels.value_key) != []:
                    labels = tool.labels.parse_entries(label_entries, context)
            if labels is None:
                continue
            item_index = parse_index(entry.get("item_index") or 0) if self._target.get("valuelist") else None
            for region_entry in tool.shape.split_entry(entry):
                if (coordinates := tool.shape.parse_and_repair(region_entry, context)) is not None:
                    regions.append(self._build_region(tool, coordinates, labels, item_index, answers))
        return regions

    def repair_entries(self, entries: Sequence[Entry], data: TaskData) -> list[Entry | None]:
        """Return each entry with its coordinates repaired, or None where its region is wholly out of bounds.

        A region's labels and per-region answers are entries with the same id, which may repeat its coordinates.
        """
        indices_by_id: defaultdict[str | int, list[int]] = defaultdict(list)
        for entry_index, entry in enumerate(entries):
            indices_by_id[_get_region_id(entry, entry_index)].append(entry_index)
        repaired: list[Entry | None] = list(entries)
        for indices in indices_by_id.values():
            controls = {entries[i]["from_name"] for i in indices}
            if (tool := next((tool for name, tool in self._tools.items() if name in controls), None)) is None:
                continue
            group = {i: tool.shape.repair_entry(entries[i], data) for i in indices}
            tool_entries = [entry for i, entry in group.items() if entries[i]["from_name"] == tool.control.name]
            for entry_index, repaired_entry in group.items():
                if not any(tool_entries):
                    repaired[entry_index] = None
                elif repaired_entry or not all(tool_entries):  # a label with stale coordinates stays with its region
                    repaired[entry_index] = repaired_entry
        return repaired

    def _build_region(
        self, tool: Tool, coordinates: Coordinates, labels: Answer, item_index: int | None, answers: dict[str, Any]
    ) -> Region:
        region = coordinates | {"labels": labels}
        if len(self._tools) > 1:
            region["tool"] = tool.control.name
        if item_index is not None:
            region["item"] = item_index
        if answers:
            region["answers"] = answers
        return region

    def build_entries(self, answer: Answer, data: TaskData) -> list[Entry]:
        """Return the entries of every region and relation, with region ids derived from the regions' content."""
        ids = [
            hashlib.sha256(ascii([self._target.name, index, region]).encode()).hexdigest()[:10]
            for index, region in enumerate(answer)
        ]
        result = []
        for region_id, region in zip(ids, answer, strict=True):
            tool = self._get_tool(region)
            values: dict[Tag, dict[str, Any]] = {tool.control: {}}
            if tool.labels:
                label_control = tool.control if tool.control.type == "videorectangle" else tool.labels.control
                if region["labels"] or label_control is tool.control:
                    values[label_control] = {tool.labels.value_key: region["labels"]}
            for control, region_answer in region.get("answers", {}).items():
                question_type = self._region_questions[control]
                values[question_type.control] = {question_type.value_key: question_type.to_stored_value(region_answer)}
            partial_entry = tool.shape.serialize_coordinates(_get_coordinates(region)) | (
                {"item_index": region["item"]} if "item" in region else {}
            )
            result += [
                {"id": region_id, "from_name": control.name, "to_name": self._target.name, "type": control.type}
                | partial_entry
                | {"value": partial_entry["value"] | value}
                for control, value in values.items()
            ]
        return result + relations.build_entries(answer, ids)

    def compute_agreement(self, a: Answer, b: Answer) -> float:
        """Return the F1 score of the best one-to-one matching of regions, or that of the relations if it is lower.

        A pair must have the same labels and per-region answers. It scores min(1, overlap / `full_match_overlap`).
        """
        if a == b:
            return 1.0
        if not a or not b:
            return 0.0
        pairs = find_best_matching(
            [
                # The second term breaks ties in favour of the larger overlap.
                (i, j, min(1.0, overlap / self._get_tool(a[i]).shape.full_match_overlap) + overlap * 1e-12)
                for i, j, overlap in self._find_overlapping_pairs(self._group_geometries(a), self._group_geometries(b))
                if self._have_same_attributes(a[i], b[j])
            ]
        )
        f1_score = round(2 * sum(score for _, _, score in pairs) / (len(a) + len(b)), 9)
        if _has_relations([a, b]):
            return min(f1_score, relations.compute_agreement(a, b, {i: j for i, j, _ in pairs}))
        return f1_score

    @cached_property
    def option_names(self) -> tuple[str, ...]:
        """The fixed labels of every tool."""
        label_questions = [tool.labels for tool in self._tools.values() if tool.labels]
        return tuple(dict.fromkeys(name for question in label_questions for name in question.option_names))

    def list_members(self, answer: Answer) -> list[str]:
        """Return the labels of every region."""
        return [name for region in answer for name in region["labels"] if isinstance(name, str)]

    def count_matches(self, answer: Answer, reference: Answer, option: str) -> int:
        """Return the size of a maximum matching of the regions labelled `option`.

        Two regions match if their overlap is within the tolerance. Other labels, per-region answers and relations are
        ignored.
        """
        a, b = ([region for region in regions if option in region["labels"]] for regions in (answer, reference))
        if a == b or not a or not b:
            return min(len(a), len(b))
        pairs = {
            (i, j)
            for i, j, overlap in self._find_overlapping_pairs(self._group_geometries(a), self._group_geometries(b))
            if overlap >= self._get_min_overlap(a[i])
        }
        # Equal regions match even if they have no extent, and therefore no overlap.
        indices_by_repr = {repr(region): j for j, region in enumerate(b)}
        pairs |= {(i, indices_by_repr[key]) for i, key in enumerate(map(repr, a)) if key in indices_by_repr}
        return len(find_best_matching([(i, j, 1.0) for i, j in sorted(pairs)]))

    def aggregate(self, answers: Sequence[Answer], weights: Weights) -> Answer:
        """Cluster the regions, and aggregate each cluster that has at least half of the total weight.

        A tie keeps the region, because false negatives are more common than false positives. Answers with relations,
        and shapes that do not support aggregation, use the medoid.
        """
        if not self._supports_aggregation or _has_relations(answers):
            return super().aggregate(answers, weights)
        order = sorted(range(len(answers)), key=lambda i: (-weights[i], repr(answers[i])))
        weights, total_weight = [weights[i] for i in order], sum(weights)
        return self._sort_regions(
            [
                self._aggregate_cluster(cluster, weights)
                for cluster in self._cluster_regions([answers[i] for i in order])
                if has_majority(sum(weights[i] for i in cluster), total_weight, on_tie=True)
            ]
        )

    def find_candidates(self, answers: Sequence[Answer]) -> list[Candidate] | None:
        """Return one candidate per cluster, or None where `aggregate` uses the medoid."""
        if not self._supports_aggregation or _has_relations(answers):
            return None
        answer_indices = range(len(answers))
        return [
            Candidate.from_parts([cluster.get(i) for i in answer_indices], self._are_equivalent)
            for cluster in self._cluster_regions(answers)
        ]

    def assemble_answer(self, selected_variants: Sequence[tuple[Candidate, int]], weights: Weights) -> Answer:
        """Aggregate the regions of each selected variant.

        The other variants of its cluster also contribute to the coordinates and per-region answers, provided that the
        result remains equivalent to the selected variant.
        """
        regions = []
        for candidate, variant_index in selected_variants:
            cluster = {i: candidate.parts[i] for i in range(len(weights)) if candidate.variant_indices[i] >= 0}
            variant_cluster = {
                i: region for i, region in cluster.items() if candidate.variant_indices[i] == variant_index
            }
            region = self._aggregate_cluster(variant_cluster, weights)
            if len(cluster) > len(variant_cluster):
                cluster_region = self._aggregate_cluster(cluster, weights)
                region = cluster_region if self._are_equivalent(cluster_region, region) else region
            regions.append(region)
        return self._sort_regions(regions)

    def _get_tool(self, region: Region) -> Tool:
        return self._tools[region["tool"]] if "tool" in region else self._default_tool

    def _sort_regions(self, regions: Sequence[Region]) -> list[Region]:
        distinct = {repr(region): region for region in regions}

        def get_sort_key(key: str) -> tuple[Any, ...]:
            shape = self._get_tool(region := distinct[key]).shape
            return region.get("item", 0), shape.get_bounds(shape.to_geometry(region)), key

        return [distinct[key] for key in (sorted(distinct, key=get_sort_key) if len(distinct) > 1 else distinct)]

    def _group_geometries(self, regions: Sequence[Region]) -> _GeometryGroups:
        groups: _GeometryGroups = {}
        for index, region in enumerate(regions):
            indices, geometries = groups.setdefault((region.get("tool"), region.get("item")), ([], []))
            indices.append(index)
            geometries.append(self._get_tool(region).shape.to_geometry(region))
        return groups

    def _find_overlapping_pairs(self, a: _GeometryGroups, b: _GeometryGroups) -> list[ScoredPair]:
        """Return the overlapping pairs among regions that have the same tool and item index."""
        pairs = []
        for key in filter(b.__contains__, a):
            (indices_a, geometries_a), (indices_b, geometries_b) = a[key], b[key]
            shape = self._tools.get(key[0] or "", self._default_tool).shape
            overlaps = shape.find_overlapping_pairs(geometries_a, geometries_b)
            pairs += [(indices_a[i], indices_b[j], overlap) for i, j, overlap in overlaps]
        return pairs

    def _have_same_attributes(self, a: Region, b: Region) -> bool:
        """Return whether two regions have equal labels and matching per-region answers, ignoring their coordinates."""
        answers_a, answers_b = a.get("answers", {}), b.get("answers", {})
        return (
            a["labels"] == b["labels"]
            and answers_a.keys() == answers_b.keys()
            and all(self._region_questions[name].is_correct(answers_a[name], answers_b[name]) for name in answers_a)
        )

    def _get_min_overlap(self, region: Region) -> float:
        """Return the overlap with `region` from which another region is within the tolerance."""
        return self._get_tool(region).shape.full_match_overlap * (1 - self.tolerance) - EPSILON

    def _are_equivalent(self, a: Region, b: Region) -> bool:
        """Return whether either of two regions of one cluster would be correct with the other as the reference."""
        shape = self._get_tool(a).shape
        min_overlap = self._get_min_overlap(a)
        return (
            self._have_same_attributes(a, b)
            and shape.compute_overlap(shape.to_geometry(a), shape.to_geometry(b)) >= min_overlap
        )

    def _cluster_regions(self, answers: Sequence[Answer]) -> list[Cluster]:
        """Cluster greedily: match each answer's regions against the first region of every existing cluster."""
        clusters: list[Cluster] = []
        representatives: list[Region] = []
        representative_groups: _GeometryGroups = {}
        assignments: list[tuple[int, list[Cluster]]] = []  # per distinct answer: its first index and its clusters
        for answer_index, regions in enumerate(answers):
            if not regions:
                continue
            if duplicate := next(
                (pair for pair in assignments[:MAX_COMPARED_ANSWERS] if answers[pair[0]] == regions), None
            ):
                for cluster in duplicate[1]:
                    cluster[answer_index] = cluster[duplicate[0]]
                continue
            groups = self._group_geometries(regions)
            pairs = self._find_overlapping_pairs(representative_groups, groups)
            scored_pairs = [
                (i, j, overlap + SAME_LABEL_BONUS * (representatives[i]["labels"] == regions[j]["labels"]))
                for i, j, overlap in pairs
            ]
            cluster_indices = {j: i for i, j, _ in find_best_matching(scored_pairs)}
            for group_key, (indices, geometries) in groups.items():
                for j, geometry in zip(indices, geometries, strict=True):
                    if j in cluster_indices:
                        clusters[cluster_indices[j]][answer_index] = regions[j]
                        continue
                    representative_groups.setdefault(group_key, ([], []))[0].append(len(clusters))
                    representative_groups[group_key][1].append(geometry)
                    clusters.append({answer_index: regions[j]})
                    representatives.append(regions[j])
            assignments.append((answer_index, [cluster for cluster in clusters if answer_index in cluster]))
        return clusters

    def _aggregate_cluster(self, cluster: Cluster, weights: Weights) -> Region:
        regions, cluster_weights = list(cluster.values()), [weights[answer_index] for answer_index in cluster]
        first = regions[0]
        if all(region == first for region in regions):
            return first
        tool = self._get_tool(first)
        coordinate_sets = [_get_coordinates(region) for region in regions]
        coordinates = coordinate_sets[0]
        if len(sum_weights_by_answer(coordinate_sets, cluster_weights)) > 1:
            coordinates = tool.shape.aggregate_coordinates(coordinate_sets, cluster_weights)
        try:
            # the median of rotated boxes can extend further out of bounds than any of them
            coordinates = tool.shape.clip_coordinates(coordinates, {})
        except PARSE_ERRORS:
            coordinates = coordinate_sets[0]
        labels = tool.labels.aggregate([region["labels"] for region in regions], cluster_weights) if tool.labels else []
        answers = {
            name: aggregate_optional(
                question_type, [region.get("answers", {}).get(name) for region in regions], cluster_weights
            )
            for name, question_type in self._region_questions.items()
            if (required_labels := question_type.control.get("whenlabelvalue")) == ""
            or _is_control_visible(tool, required_labels, labels)
        }
        answers = {name: answer for name, answer in answers.items() if answer is not None}
        return self._build_region(tool, coordinates, labels, first.get("item"), answers)


# (region indices, geometries) by (tool name, item index)
_GeometryGroups = dict[tuple[str | None, int | None], tuple[list[int], list[Any]]]


def _get_region_id(entry: Entry, entry_index: int) -> str | int:
    """Return the entry's id, or `entry_index` if it has none, which makes it a separate region."""
    region_id = entry.get("id")
    return region_id if region_id and isinstance(region_id, str) else entry_index


def _get_coordinates(region: Region) -> Coordinates:
    return {name: value for name, value in region.items() if name not in _NON_COORDINATE_KEYS}


def _has_relations(answers: Sequence[Answer]) -> bool:
    return any("relations" in region for answer in answers for region in answer)


def _is_control_visible(tool: Tool, required_labels: str, labels: Answer) -> bool:
    """Return whether a per-region control whose `whenLabelValue` is `required_labels` is visible given `labels`.

    A required label that belongs to another control counts as present.
    """
    options = getattr(tool.labels, "options", None)
    if options is None:
        return True
    names = [options.get_stored_name(name) for name in required_labels.split(",")]
    return any(name in labels or name not in options.names for name in names)
