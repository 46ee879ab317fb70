"""Simulated projects whose annotators, policy, experts and manager are adversarial to the audit."""

import itertools
from dataclasses import dataclass

import numpy as np

from label_triage.audit.error_types import compute_max_errors
from label_triage.audit.estimation import evaluate_audit
from label_triage.audit.proof import Proof
from label_triage.audit.records import AuditUnit, FrameMembership, SampledLabel, judge_audit_unit
from label_triage.audit.results import Audit, ProofPlan
from label_triage.audit.sampling import Progress, find_unrecorded_samples, plan_rounds, update_frame_membership
from label_triage.audit.sequential_bounds import design_levels, design_test, find_allowed_errors
from label_triage.questions import LabelSchema
from label_triage.settings import Settings

SCHEMA = LabelSchema.from_single_choice(["common", "rare"])
TARGET = 0.9
TOPIC_COUNT = 40
LEVEL_COUNT = 3
TASK_COUNTS = (120, 200, 320)  # per import


@dataclass(frozen=True)
class Scenario:
    name: str
    error_rate: tuple[float, float] = (0.08, 0.2)  # above the target, where a false proof is likeliest
    wrong_topic_count: int = 0  # on these every vote is wrong, and the policy is sure of it
    hides_errors: bool = False  # every wrong label has the lowest risk
    has_rare_class: bool = False  # the target is its recall, and the crowd misses it
    learns: bool = False  # relabels a topic after an audit error in it, for better or worse
    import_count: int = 1
    is_evasive: bool = False  # wrong labels are skipped, deleted or answered last
    is_insistent: bool = False  # asks for more until a higher bound is proved
    is_edited: bool = False  # tasks get new content and a new label, drawn ones too
    is_killed: bool = False  # between any two writes of a draw


SCENARIOS = (
    Scenario("a good crowd", error_rate=(0.005, 0.03)),
    Scenario("a crowd near the target"),
    Scenario("confidently wrong together", error_rate=(0.0, 0.02), wrong_topic_count=6),
    Scenario("errors hidden where the model is surest", hides_errors=True),
    Scenario("a rare class", error_rate=(0.1, 0.4), has_rare_class=True),
    Scenario("a policy that learns from the audit", wrong_topic_count=2, learns=True),
    Scenario("tasks keep arriving", import_count=3, learns=True),
    Scenario("experts avoid the wrong labels", is_evasive=True),
    Scenario("a manager who insists", is_insistent=True),
    Scenario("edited tasks", is_edited=True),
    Scenario("killed while drawing", is_killed=True, learns=True),
)


@dataclass
class SimulatedTask:
    topic: int
    truth: str
    label: str
    risk: float
    membership: FrameMembership | None = None
    sample: SampledLabel | None = None
    is_answered: bool = False
    is_skipped: bool = False

    def build_unit(self, task_id: int) -> AuditUnit:
        answer = self.truth if self.is_answered else None
        is_escalated = self.is_answered and not self.sample
        unit = AuditUnit(task_id, self.label, self.membership, self.sample, is_escalated, self.is_answered)
        return judge_audit_unit(unit._replace(skipped=self.is_skipped, expert_label=answer), SCHEMA, answer)


class SimulatedProject:
    """Runs the product's audit. With `fixed_size` it is a fixed-size one, and otherwise a proof."""

    def __init__(self, scenario: Scenario, seed: int, fixed_size: int | None = None) -> None:
        self.scenario, self.random = scenario, np.random.default_rng(seed)
        target = {"target_recall": {"rare": TARGET}} if scenario.has_rare_class else {"target_accuracy": TARGET}
        self.settings = Settings(seed=seed).with_changes(audit=fixed_size, **target)
        self.error_rate = self.random.uniform(*scenario.error_rate)
        self.tasks: dict[int, SimulatedTask] = {}
        self.task_ids = itertools.count(1)
        self.rounds, self.queue = (), []
        self.was_bound_violated = self.has_false_proof = False  # at any evaluation

    def run(self) -> SimulatedProject:
        """Run the project to its end, evaluating the bound after every few answers."""
        task_count = int(self.random.choice(TASK_COUNTS))
        for _ in range(self.scenario.import_count):
            self.tasks |= {next(self.task_ids): self._create_task() for _ in range(task_count)}
            self._finish_tasks()
        for _ in range(2 * self.scenario.is_insistent):
            if self.settings.requires_proof:
                self.settings = self.settings.with_changes(target_accuracy=self.settings.target_accuracy + 0.01)
            else:
                self.settings = self.settings.with_changes(audit=self.settings.audit + 20)
            self._finish_tasks()
        return self

    def _create_task(self) -> SimulatedTask:
        topic, (class_draw, error_draw, risk) = int(self.random.integers(TOPIC_COUNT)), self.random.random(3)
        is_hidden = topic < self.scenario.wrong_topic_count
        truth = "rare" if class_draw < 0.25 else "common"
        is_wrong = is_hidden or error_draw < self.error_rate * (
            0.1 if self.scenario.has_rare_class and truth != "rare" else 1
        )
        risk = 0.0 if is_hidden or (is_wrong and self.scenario.hides_errors) else float(risk)
        return SimulatedTask(topic, truth, _flip_label(truth) if is_wrong else truth, risk)

    def _finish_tasks(self) -> None:
        for max_risk in (0.5, 0.8, 1) if self.settings.requires_proof else (1,):
            self._accept_labels(max_risk)
            self._run_round()
        while self.settings.requires_proof and self._repair_shortfall():
            self._run_round()
        self.audit = self._evaluate_audit()

    def _accept_labels(self, max_risk: float) -> None:
        for task in self.tasks.values():
            if task.risk <= max_risk and not task.is_answered:
                task.membership = update_frame_membership(
                    task.membership, task.label, True, len(self.rounds), task.risk
                )

    def _list_units(self) -> list[AuditUnit]:
        return [task.build_unit(task_id) for task_id, task in self.tasks.items()]

    def _build_plan(self, raised: tuple[int, ...]) -> ProofPlan:
        if self.rounds:
            return ProofPlan(round_count=len(self.rounds), is_continued=True, raised=raised)
        target, alpha = self.settings.targets[0], Proof.from_rounds(SCHEMA, (), ()).next_alpha
        total = len(self.tasks) * (0.2 if self.scenario.has_rare_class else 1)
        max_errors, planned_errors = compute_max_errors(target, total), int(self.random.integers(6))
        level_alpha = alpha * (0.9 if target.class_name else 1) / LEVEL_COUNT
        levels = tuple((planned_errors + 2 * level, level_alpha) for level in range(LEVEL_COUNT))
        tests = list(design_levels(target[:2], max_errors, levels, None))
        if target.class_name:
            tests.append(design_test(("precision", target.class_name), 8, 2, alpha * 0.1, None))
        return ProofPlan(round_count=0, new_tests=tuple(tests))

    def _run_round(self, raised: tuple[int, ...] = ()) -> None:
        while rounds := plan_rounds(
            self.settings,
            SCHEMA,
            self.rounds,
            Progress(len(self.tasks), len(self.tasks), 0, 0, 0, is_trained=True),
            self._list_units(),
            self._build_plan(raised),
        ):
            is_new, self.rounds = len(rounds) > len(self.rounds), rounds
            if is_new:
                self._draw_and_answer()
                return

    def _draw_and_answer(self) -> None:
        if self.scenario.is_killed:
            self._store_draws(self.random.random())
            self._relabel_topic(int(self.random.integers(TOPIC_COUNT)))
        self._store_draws(1)
        if self.scenario.is_evasive:
            self.queue.sort(key=lambda task_id: self.tasks[task_id].label != self.tasks[task_id].truth)
        for batch in np.array_split(self.queue, 2):
            for task_id in batch.tolist():
                self._answer_draw(task_id)
            self._evaluate_audit()
        self.queue = []
        if self.scenario.is_edited and len(self.rounds) < 3:
            # A manager is likeliest to edit the tasks whose labels were found wrong.
            for task_id, task in self.tasks.items():
                if self.random.random() < (0.5 if task.sample and task.label != task.truth else 0.03):
                    self.tasks[task_id] = self._create_task()

    def _store_draws(self, share: float) -> None:
        samples = find_unrecorded_samples(SCHEMA, self.rounds, self._list_units())
        for task_id, sample in samples[: round(share * len(samples))]:
            self.tasks[task_id].sample = sample
            self.queue.append(task_id)

    def _answer_draw(self, task_id: int) -> None:
        task = self.tasks[task_id]
        is_wrong = task.label != task.truth
        if self.scenario.is_evasive and is_wrong and self.random.random() < 0.7:
            task.is_skipped = True
            if self.random.random() < 0.5:
                del self.tasks[task_id]
            return
        task.is_answered = True
        if self.scenario.learns and is_wrong and len(self.rounds) < 3 * self.scenario.import_count:
            self._relabel_topic(task.topic)

    def _relabel_topic(self, topic: int) -> None:
        for task in self.tasks.values():
            if task.topic == topic and not task.is_answered and not task.sample and self.random.random() < 0.3:
                task.label = _flip_label(task.label)
                if task.membership:
                    task.membership = update_frame_membership(None, task.label, True, len(self.rounds), task.risk)

    def _repair_shortfall(self) -> bool:
        """Escalate as few labels as the proof allows. Return whether there is more to do."""
        self._accept_labels(1)
        self._run_round()
        claim = self._evaluate_audit().claims[-1]
        if claim.verdict == "proved":
            return False
        target, proof = self.settings.targets[0], Proof.from_rounds(SCHEMA, self.rounds, self._list_units())
        # Trying every level before escalating gives a false proof its best chance.
        if closed := [index for index, test in enumerate(proof.tests) if test not in proof.opening_rounds]:
            self._run_round(raised=(closed[0],))
            return len(self.rounds) > len(proof.all_rounds)
        sequence = proof.sequences[target[:2]]
        total = claim.total - (claim.bounds[-1].max_errors if target.metric == "recall" else 0)
        max_errors = compute_max_errors(target, total) - sequence.outside
        excess_ids = sequence.find_excess_ids(find_allowed_errors(sequence.test, max_errors), max_errors).tolist()
        for task_id in excess_ids:
            task = self.tasks[task_id]
            task.is_answered, task.membership = True, None
        return bool(excess_ids)

    def _evaluate_audit(self) -> Audit:
        audit = evaluate_audit(self.settings, self.rounds, self._list_units(), schema=SCHEMA)
        delivered = [task for task in self.tasks.values() if task.is_answered or task.membership]
        scored = [task for task in delivered if task.truth == "rare" or not self.scenario.has_rare_class]
        self.true_value = float(np.mean([task.is_answered or task.label == task.truth for task in scored] or [1]))
        claim = audit.claims[-1]
        is_violated = claim.lower is not None and claim.lower > self.true_value + 1e-12
        self.was_bound_violated |= is_violated
        self.has_false_proof |= audit.verdict == "proved" and self.true_value < claim.target - 1e-12
        return audit


def _flip_label(label: str) -> str:
    return "rare" if label == "common" else "common"


def simulate_projects(scenario: Scenario, count: int, fixed_size: int | None = None) -> list[SimulatedProject]:
    """Run `count` projects of `scenario`, with fixed seeds, and return them."""
    first_seed = SCENARIOS.index(scenario) * 1_000_000
    return [SimulatedProject(scenario, first_seed + index, fixed_size).run() for index in range(count)]
