"""The random seed sample: its size and its members."""

import numpy as np

from label_triage.routing.random_streams import hash_to_uniform
from label_triage.routing.registry import POLICY_TYPES
from label_triage.settings import Settings
from label_triage.snapshot import Bools, Ints


def plan_seed_sample(settings: Settings, task_count: int, annotator_count: int | None) -> tuple[float, int]:
    """Return the seed fraction γ and the votes per seed task N. `annotator_count` is None if unknown."""
    fraction, vote_count = POLICY_TYPES[settings.policy].get_seed_defaults(max(task_count, 1))
    if annotator_count and annotator_count < vote_count:
        # An odd vote count cannot tie on two classes.
        vote_count = annotator_count - 1 if annotator_count > 2 and annotator_count % 2 == 0 else annotator_count
    return settings.seed_fraction or fraction, settings.votes or vote_count


def compute_seed_cutoff(key: int, task_ids: Ints, fraction: float) -> float:
    """Return the cutoff that selects exactly round(fraction * len(task_ids)) tasks. Later imports use `fraction`."""
    size = round(fraction * len(task_ids))
    return float(np.partition(hash_to_uniform(key, task_ids), size)[size]) if size < len(task_ids) else 1.0


def is_in_seed(key: int, task_ids: Ints, cutoff: float) -> Bools:
    """Return which of `task_ids` are in the seed sample."""
    return hash_to_uniform(key, task_ids) < cutoff
