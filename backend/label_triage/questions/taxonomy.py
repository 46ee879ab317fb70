"""Hierarchical options: a taxonomy, or nested choices."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from label_triage.questions.base import Answer, ParseContext, ScalarQuestion, Weights, find_medoid, has_majority
from label_triage.questions.config import Tag
from label_triage.questions.options import OptionPath, OptionTree


class Taxonomy(ScalarQuestion):
    """The answer is a sorted list of paths. A path implies its ancestors, so siblings agree partially."""

    def __init__(self, control: Tag, target: str) -> None:
        super().__init__(control, target)
        self.value_key = control.type
        self.options = OptionTree(control)
        self.title = "taxonomy" if control.type == "taxonomy" else "nested choices"
        self._is_single_choice = control.get("maxusages") == "1" or (
            control.type == "choices" and control.get("choice") != "multiple"
        )

    def get_default_answer(self) -> Answer | None:
        """Return the empty selection, or None if the control is required or allows only one option."""
        return None if self._is_single_choice or self.control.get_flag("required") else []

    def parse_value(self, raw: Any, context: ParseContext) -> Answer | None:
        """Return the sorted paths, or None if every selected path is unknown."""
        paths = self.options.parse_paths(raw, context)
        return None if paths is None else [list(path) for path in paths] or self.get_default_answer()

    def compute_agreement(self, a: Answer, b: Answer) -> float:
        """Return the Jaccard index of the selected nodes and their ancestors."""
        nodes_a, nodes_b = _collect_nodes(a), _collect_nodes(b)
        return 1.0 if nodes_a == nodes_b else len(nodes_a & nodes_b) / len(nodes_a | nodes_b)

    def aggregate(self, answers: Sequence[Answer], weights: Weights) -> Answer:
        """Return the deepest nodes with a weighted majority: Cat and Dog give Animal, unless `leafsOnly` is set."""
        support: defaultdict[OptionPath, float] = defaultdict(float)
        for answer, weight in zip(answers, weights, strict=True):
            for node in _collect_nodes(answer):
                support[node] += weight
        medoid, total_weight = answers[find_medoid(answers, weights, self.compute_agreement)], sum(weights)
        medoid_nodes = _collect_nodes(medoid)
        majority_nodes = {
            node for node, weight in support.items() if has_majority(weight, total_weight, on_tie=node in medoid_nodes)
        }
        if majority_nodes == medoid_nodes:
            return medoid
        deepest_nodes = majority_nodes - {node[:-1] for node in majority_nodes}
        if self.control.get_flag("leafsonly"):
            inner_nodes = deepest_nodes - {tuple(path) for answer in answers for path in answer}
            deepest_nodes = (deepest_nodes - inner_nodes) | {
                tuple(path) for path in medoid if _collect_nodes([path]) & inner_nodes
            }
        return [list(path) for path in sorted(deepest_nodes)] if deepest_nodes or [] in answers else medoid

    def format_answer(self, answer: Answer) -> str:
        """Return the paths joined by `|`, with ` / ` between the nodes of a path."""
        return "|".join(" / ".join(path) for path in answer)


def _collect_nodes(answer: Answer) -> set[OptionPath]:
    return {tuple(path[:depth]) for path in answer for depth in range(1, len(path) + 1)}
