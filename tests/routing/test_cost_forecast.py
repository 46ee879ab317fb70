import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from label_triage.routing.cost_forecast import estimate_workload_range
from label_triage.settings import Settings

OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "policy": st.just("paper"),
        "target_accuracy": st.floats(0.01, 0.9999),
        "target_recall": st.just({"a": 0.95}),
        "target_precision": st.just({"a": 0.9}),
        "audit": st.integers(0, 500),
        "budget": st.floats(1, 1e6),
        "crowd_share": st.floats(0, 1),
        "expert_cost": st.floats(0.01, 1000),
        "min_votes": st.integers(0, 12),
    },
)


@hypothesis_settings(deadline=None, max_examples=50)
@given(OPTIONS, st.integers(1, 10**6), st.integers(0, 50))
def test_the_range_is_ordered_and_within_the_limits(options, task_count, annotator_count):
    low, high = estimate_workload_range(Settings(**options), task_count, annotator_count)
    assert 0.999 * task_count <= low.cost <= high.cost <= max(options.get("budget", float("inf")), task_count)
    assert all(0 <= workload.expert_answer_count <= task_count for workload in (low, high))


@pytest.mark.parametrize("annotator_count", [1, 5])
def test_a_higher_target_costs_more(annotator_count):
    lower, higher = (
        estimate_workload_range(Settings(target_accuracy=target), 1000, annotator_count) for target in (0.85, 0.95)
    )
    assert lower[0].cost < higher[0].cost and lower[1].cost < higher[1].cost


def test_the_range_includes_the_fixed_audit():
    without_audit, with_audit = (estimate_workload_range(Settings(audit=size), 1000, 5)[0] for size in (0, 50))
    assert with_audit.cost - without_audit.cost == pytest.approx(500)
