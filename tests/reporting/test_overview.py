from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import html

from label_triage.controller.status_store import FailureStatus, ReconcileStatus, ServiceStatus, TrainerStatus
from label_triage.questions import LabelSchema
from label_triage.reporting import metrics, progress
from label_triage.reporting.charts import build_axis
from label_triage.reporting.html import render_template
from label_triage.reporting.overview import build_overview
from label_triage.reporting.schemas import Overview
from tests.support.dashboard import CLASSES, SPAMMER_ID, STUDIO_URL, ProjectStateBuilder, simulate_project

SCHEMA = LabelSchema.from_single_choice(["1", "2", "3", "4", "5"])
SPANS_CONFIG = '<View><Text name="t" value="$text"/><Labels name="l" toName="t"><Label value="A"/></Labels></View>'


def build_test_overview(state, service_status=None):
    return Overview.model_validate_json(
        build_overview(state, service_status or ServiceStatus(), [], STUDIO_URL).model_dump_json()
    )


def render_text(overview, card=None):
    page = html.fromstring(render_template("overview.html", overview=overview))
    return " ".join((page.get_element_by_id(card) if card else page.find(".//main")).text_content().split())


@pytest.fixture(scope="module")
def finished_overview():
    return build_test_overview(*simulate_project(1000))


def build_audited_project(error_count, answered_count=100, **settings):
    builder = ProjectStateBuilder(audit=100, **settings)
    for _ in range(1000):
        builder.add({"text": "x"}, {1: "Other"}, "accepted", label="Other", confidence=0.99)
    builder.relink(seeded=True)
    for index, task in enumerate(builder.draw()[:answered_count]):
        builder.answer(task, "Billing" if index < error_count else "Other")
    return builder


class TestQuality:
    def test_alpha_of_krippendorffs_worked_example(self):
        units = ["111", "2232", "3333", "3333", "2222", "1234", "4444", "1121", "2222", "555", "11", "3"]
        agreement = metrics.compute_krippendorff_alpha([list(unit) for unit in units], SCHEMA)
        assert (agreement.alpha, agreement.tasks) == (pytest.approx(0.743, abs=0.001), 11)

    @pytest.mark.parametrize("units", [[], [["1"]], [["1", "1"], ["1", "1"]]])
    def test_alpha_is_undefined_without_pairs_or_variance(self, units):
        assert metrics.compute_krippendorff_alpha(units, SCHEMA) is None

    def test_alpha_for_answers_that_are_not_classes(self):
        schema = LabelSchema.from_multiple_choice(["a", "b"])
        a, b = schema.parse_cell("a"), schema.parse_cell("b")
        assert metrics.compute_krippendorff_alpha([[a, a], [b, b]] * 20, schema).alpha == 1
        assert metrics.compute_krippendorff_alpha([[a, a], [b, b], [a, b], [b, a]] * 20, schema).alpha == pytest.approx(
            0, abs=0.08
        )

    def test_wilsons_interval(self):
        score = metrics.compute_score([("1", "1")] * 8 + [("2", "1")] * 2, SCHEMA)
        assert (score.low, score.high) == pytest.approx((0.490, 0.943), abs=0.001)

    def test_wilsons_interval_contains_an_accuracy_of_one(self):
        assert all(metrics.compute_score([("1", "1")] * count, SCHEMA).high == 1 for count in range(1, 200))

    def test_a_constant_majority_class_answer_is_flagged_as_spamming(self):
        labels = ["1"] * 180 + ["2"] * 20
        accurate_checks, constant_checks = [(label, label) for label in labels], [("1", label) for label in labels]
        team_score = metrics.compute_score(accurate_checks * 4 + constant_checks, SCHEMA)
        assert metrics.is_likely_spamming(metrics.compute_score(constant_checks, SCHEMA), team_score)
        assert not metrics.is_likely_spamming(metrics.compute_score(accurate_checks, SCHEMA), team_score)
        assert not metrics.is_likely_spamming(metrics.compute_score(constant_checks[-25:-15], SCHEMA), team_score)

    def test_only_the_spammer_is_flagged(self, finished_overview):
        assert [annotator.id for annotator in finished_overview.annotators if annotator.is_spamming] == [SPAMMER_ID]
        assert finished_overview.annotators[0].id == SPAMMER_ID


def test_counts_of_a_small_project():
    builder = ProjectStateBuilder(expert_cost=5, excluded=("annotator4@example.com",))
    builder.add(
        {"text": "a"},
        {1: "Other", 2: "Other", 3: "Billing", 4: "Other"},
        "accepted",
        label="Other",
        confidence=0.9,
        difficulty=0.1,
    )
    builder.answer(builder.add({"text": "b"}, {1: "Billing"}, "expert", difficulty=0.5), "Other")
    builder.add({"text": "c"}, {}, "expert", difficulty=0.4)
    builder.answer(builder.add({"text": "d"}, {}, "expert"), None)
    builder.add({"text": "e"}, {1: "Other", 2: None}, "seed", requested_votes=3)
    builder.add({"text": "f"}, {})
    overview = build_test_overview(builder.state)
    assert overview.stages == {"accepted": 1, "answered": 1, "hard": 2, "crowd": 1, "seed": 1, "skipped": 0}
    assert (
        overview.pending_work.votes,
        overview.pending_work.seed_votes,
        overview.pending_work.hard,
        overview.estimated_accuracy,
    ) == (
        3,
        2,
        1,
        pytest.approx(0.95),
    )
    assert progress.compute_cost_summary(overview) == progress.CostSummary(
        crowd=6, hard=5, audit=0, remaining=None, fixed=18
    )
    assert [task.text for task in overview.hardest_tasks] == ["b", "c", "a"]
    assert (overview.threshold, [bar.total for bar in overview.histogram].count(1)) == (0.4, 3)
    assert overview.confusions == [metrics.Confusion(label="Other", vote="Billing", count=2, share=0.5)]
    assert [
        (annotator.id, annotator.excluded, annotator.score and annotator.score.accuracy)
        for annotator in overview.annotators
    ] == [
        (4, True, None),
        (1, False, 0.5),
        (2, False, 1),
        (3, False, 0),
    ]


def test_the_stored_overview_does_not_grow_with_the_project(finished_overview):
    assert len(build_test_overview(*simulate_project(4000)).model_dump_json()) < 1.1 * len(
        finished_overview.model_dump_json()
    )


def test_a_signed_url_is_not_shown():
    builder = ProjectStateBuilder(config='<View><Image name="i" value="$i"/><Rating name="r" toName="i"/></View>')
    for url in ("https://example.com/a/my%20cat.jpg?signature=a/secret", "/data/local-files/?d=pets/dog.png"):
        builder.add({"i": url}, {}, "crowd", difficulty=0.3)
    assert [task.text for task in build_test_overview(builder.state).hardest_tasks] == ["my cat.jpg", "dog.png"]


def test_a_span_project_has_every_card_but_confusions():
    builder = ProjectStateBuilder(config=SPANS_CONFIG)
    for start in range(30):
        data = {"text": "word " * 40}
        value = {"start": 5 * start, "end": 5 * start + 4, "text": "word", "labels": ["A"]}
        spans = builder.state.schema.parse_result(
            [{"from_name": "l", "to_name": "t", "type": "labels", "value": value}], data
        )
        builder.add(data, {1: spans, 2: spans, 3: []}, "accepted", label=spans, seed=True, difficulty=0.3)
    overview = build_test_overview(builder.state)
    assert [(annotator.id, annotator.is_spamming) for annotator in overview.annotators] == [
        (3, True),
        (1, False),
        (2, False),
    ]
    assert 0 < overview.agreement.alpha < 0.5
    assert "get confused" not in render_text(overview)


class TestRenderedText:
    def test_an_empty_project_shows_the_next_step(self):
        text = render_text(build_test_overview(ProjectStateBuilder().state))
        assert "Waiting for tasks" in text
        assert "Not audited yet" in text

    def test_an_estimate_is_never_shown_as_audited(self):
        text = render_text(
            build_test_overview(build_audited_project(0, answered_count=0, target_accuracy=0.95).state), "accuracy"
        )
        assert "Audited: all labels–" in text
        assert "proves nothingabout 99.0%" in text
        assert "not yet proved" in text

    @pytest.mark.parametrize(
        ("error_count", "answered_count", "phrases"),
        [
            (0, 100, ["Finished", "at least 97.", "Target 95%: proved", "found none wrong"]),
            (0, 5, ["Waiting for experts", "Audit under way", "likely to prove"]),
            (3, 100, ["not yet proved", "more expert answers", "--audit"]),
            (20, 100, ["Short of the target", "at most", "Target 95%: refuted", "--audit default"]),
        ],
    )
    def test_each_verdict(self, error_count, answered_count, phrases):
        text = render_text(
            build_test_overview(build_audited_project(error_count, answered_count, target_accuracy=0.95).state)
        )
        assert [phrase for phrase in phrases if phrase not in text] == []

    @pytest.mark.parametrize(("target", "expects_warning"), [(0.97, False), (0.985, True)])
    def test_an_unattainable_target_is_reported_early(self, target, expects_warning):
        text = render_text(build_test_overview(*simulate_project(600, done=0.5, target_accuracy=target)), "accuracy")
        assert ("expects to end at about 97.6%, short of the target" in text) == expects_warning

    def test_a_bound_is_rounded_down(self, finished_overview):
        overview = finished_overview.model_copy(
            update={"audit": finished_overview.audit.model_copy(update={"lower": 0.94999})}
        )
        assert "at least 94.9%" in render_text(overview)

    def test_an_increased_audit_size_counts_as_pending_work(self):
        builder = build_audited_project(3)
        builder.relink(settings=builder.state.settings.with_changes(audit=300))
        overview = build_test_overview(builder.state)
        assert (progress.get_phase(overview).name, progress.compute_cost_summary(overview).remaining) == (
            "Preparing the audit",
            2000,
        )

    def test_a_project_is_not_finished_while_a_fresh_sample_is_pending(self):
        builder = build_audited_project(20, target_accuracy=0.95)
        for task in [task for task in builder.state.tasks.values() if not task.stored_record.audit][:500]:
            builder.answer(task, CLASSES[0])
        overview = build_test_overview(builder.state)
        assert (overview.audit.verdict, progress.get_phase(overview).name) == ("not yet proved", "Preparing the audit")

    def test_a_forecast_shortfall_is_not_followed_by_a_likely_proof(self):
        service_status = simulate_project(20)[1]
        overview = build_test_overview(build_audited_project(0, 5, target_accuracy=0.99).state, service_status)
        overview = overview.model_copy(update={"audit": overview.audit.model_copy(update={"proof": 0})})
        assert "short of the target" in render_text(overview) and "likely to prove" not in render_text(overview)

    def test_an_error_is_shown_until_the_failed_operation_succeeds(self, finished_overview):
        def is_error_shown(**service_status):
            failed_status = ServiceStatus(failure=FailureStatus(time=5, message="The token expired."), **service_status)
            return "The token expired." in render_text(
                finished_overview.model_copy(update={"service_status": failed_status})
            )

        assert is_error_shown(last_pass=ReconcileStatus(time=4, backlog=0))
        assert not is_error_shown(last_pass=ReconcileStatus(time=6, backlog=0))
        assert is_error_shown(
            last_pass=ReconcileStatus(time=6, backlog=0), activity=TrainerStatus(time=5, state="failed")
        )

    def test_a_former_member_is_listed(self):
        builder = ProjectStateBuilder()
        builder.add({}, {1: CLASSES[0]})
        builder.state.context = replace(builder.state.context, members={})
        assert "Former member 1" in render_text(build_test_overview(builder.state), "annotators")


@given(st.lists(st.floats(0, 1e9), min_size=1), st.sampled_from([0.01, 1]))
def test_an_axis_covers_its_values_with_at_most_six_ticks(values, min_step):
    ticks = build_axis(values, min_step).ticks
    assert 2 <= len(ticks) <= 6
    assert ticks[0] - 1e-6 * ticks[-1] <= min(values) <= max(values) <= ticks[-1] * (1 + 1e-6)


def test_a_project_is_not_finished_while_audit_samples_are_unrecorded():
    builder = build_audited_project(error_count=0, answered_count=0)
    for task in builder.state.tasks.values():
        task.stored_record = task.stored_record.model_copy(update={"audit": None})
    pending_overview = build_test_overview(builder.state)
    assert pending_overview.pending_work.audit == pending_overview.audit.drawn > 0 and not progress.is_finished(
        pending_overview
    )
