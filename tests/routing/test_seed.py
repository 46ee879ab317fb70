from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from label_triage.controller.seed_sample import compute_seed_mask
from label_triage.routing.seed_sample import compute_seed_cutoff, plan_seed_sample
from label_triage.settings import Settings


def compute_membership(key, initial_ids, fraction, task_ids):
    draw = SimpleNamespace(
        cut=compute_seed_cutoff(key, initial_ids, fraction), fraction=fraction, through=initial_ids.max()
    )
    return compute_seed_mask(SimpleNamespace(seed=draw, settings=Settings(seed=key)), task_ids)


@given(st.integers(0, 2**32 - 1), st.sets(st.integers(1, 10**9), min_size=1), st.floats(0.001, 1))
def test_the_seed_has_exactly_its_fraction(key, task_ids, fraction):
    initial_ids = np.array(sorted(task_ids))
    assert compute_membership(key, initial_ids, fraction, initial_ids).sum() == round(fraction * len(task_ids))


def test_inclusion_probability_is_independent_of_import_time():
    probabilities = np.mean(
        [compute_membership(key, np.arange(1, 11), 0.2, np.arange(1, 21)) for key in range(2000)], axis=0
    )
    assert np.abs(probabilities - 0.2).max() < 0.03


@given(st.sampled_from(["priced", "paper"]), st.integers(1, 10**6), st.integers(1, 30))
def test_the_default_seed_is_capped_and_fits_the_annotator_count(policy, task_count, annotator_count):
    fraction, vote_count = plan_seed_sample(Settings(policy=policy), task_count, annotator_count)
    assert 1 <= vote_count <= annotator_count and round(fraction * task_count) <= 2000
