"""Estimates of crowd quality: agreement, class confusions and annotator accuracy."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations
from statistics import fmean

from label_triage.controller.task import Annotation
from label_triage.questions import Answer, LabelSchema
from label_triage.routing.summary import FrozenModel

Z_95 = 1.96  # standard normal quantile for a two-sided 95% interval
MIN_VOTES_TO_FLAG = 20  # checked votes
SPAMMING_SKILL_RATIO = 1 / 3  # fraction of the team's skill
# Comparing boxes or spans is slow, so their metrics use random samples of these sizes.
MAX_UNITS = 500  # tasks
BASELINE_PAIR_COUNT = 2000  # answer pairs
MAX_CHECKS = 200  # votes per score

Check = tuple[Answer, Answer]  # a vote, and the task's final label


class Agreement(FrozenModel):
    """Krippendorff's alpha and the number of tasks it covers."""

    alpha: float
    tasks: int


class Confusion(FrozenModel):
    """One off-diagonal cell of the confusion matrix."""

    label: str  # the final label
    vote: str
    count: int
    share: float  # fraction of the checked votes on tasks with this label


class Score(FrozenModel):
    """Accuracy over `checked` votes, with its 95% interval."""

    checked: int
    accuracy: float
    low: float
    high: float
    baseline_accuracy: float  # expected accuracy of the same answers on random tasks

    def compute_skill(self, accuracy: float) -> float:
        """Rescale `accuracy` so that the baseline is 0 and perfect accuracy is 1."""
        return (accuracy - self.baseline_accuracy) / (1 - self.baseline_accuracy) if self.baseline_accuracy < 1 else 1.0


def compute_krippendorff_alpha(units: Sequence[Sequence[Answer]], schema: LabelSchema) -> Agreement | None:
    """Return Krippendorff's alpha over each task's votes, with 1 - agreement as the distance."""
    units = [unit for unit in units if len(unit) > 1]
    if not units:
        return None
    rng = random.Random(0)
    if schema.classes is None:
        units = rng.sample(units, min(len(units), MAX_UNITS))
    answers = [answer for unit in units for answer in unit]
    if schema.classes is None:
        observed = sum(
            len(unit_answers) * fmean(1 - schema.compute_agreement(*pair) for pair in combinations(unit_answers, 2))
            for unit_answers in units
        )
        expected = fmean(1 - schema.compute_agreement(*rng.sample(answers, 2)) for _ in range(BASELINE_PAIR_COUNT))
    else:
        observed, expected = (
            sum(len(unit) * _compute_pairwise_disagreement(unit) for unit in units),
            _compute_pairwise_disagreement(answers),
        )
    return Agreement(alpha=1 - observed / len(answers) / expected, tasks=len(units)) if expected else None


def _compute_pairwise_disagreement(answers: Sequence[str]) -> float:
    """Return the fraction of answer pairs that differ."""
    return 1 - sum(n * (n - 1) for n in Counter(answers).values()) / (len(answers) * (len(answers) - 1))


def group_checks_by_annotator(tasks: Sequence[tuple[Sequence[Annotation], Answer, bool]]) -> dict[int, list[Check]]:
    """Group votes by annotator, from (votes, final label, is expert label). Omit self-confirming single votes."""
    checks = defaultdict(list)
    for votes, label, is_expert_label in tasks:
        if is_expert_label or len(votes) > 1:
            for vote in votes:
                checks[vote.annotator].append((vote.answer, label))
    return checks


def find_confusions(checks: Sequence[Check], limit: int) -> list[Confusion]:
    """Return the `limit` most frequent (label, wrong vote) pairs of a categorical schema."""
    pairs, totals = Counter(checks), Counter(label for _, label in checks)
    confusions = sorted((-count, label, vote) for (vote, label), count in pairs.items() if vote != label)
    return [
        Confusion(label=label, vote=vote, count=-n, share=-n / totals[label]) for n, label, vote in confusions[:limit]
    ]


def compute_score(checks: Sequence[Check], schema: LabelSchema) -> Score | None:
    """Return accuracy against the final labels with a Wilson interval, or None if `checks` is empty."""
    if not checks:
        return None
    if schema.classes is None:
        checks = random.Random(0).sample(checks, min(len(checks), MAX_CHECKS))
        accuracy = fmean(schema.is_correct(*check) for check in checks)
        baseline_accuracy = fmean(
            schema.is_correct(vote, checks[index - 1][1]) for index, (vote, _) in enumerate(checks)
        )
    else:
        accuracy = fmean(vote == label for vote, label in checks)
        votes, labels = Counter(vote for vote, _ in checks), Counter(label for _, label in checks)
        baseline_accuracy = sum(count * labels[vote] for vote, count in votes.items()) / len(checks) ** 2
    # Closed form, because importing scipy.stats for `binomtest` would add about 0.8 s to every `status` call.
    n = len(checks)
    center = (accuracy + Z_95**2 / (2 * n)) / (1 + Z_95**2 / n)
    half_width = Z_95 * math.sqrt(accuracy * (1 - accuracy) / n + Z_95**2 / (4 * n**2)) / (1 + Z_95**2 / n)
    return Score(
        checked=n,
        accuracy=accuracy,
        # At an accuracy of 0 or 1, rounding error can put it just outside the interval.
        low=min(accuracy, max(0, center - half_width)),
        high=max(accuracy, min(1, center + half_width)),
        baseline_accuracy=baseline_accuracy,
    )


def is_likely_spamming(annotator_score: Score, team_score: Score) -> bool:
    """Return whether the annotator is near the baseline, as a constant answer is, and significantly below the team."""
    team_skill = team_score.compute_skill(team_score.accuracy)
    is_near_baseline = annotator_score.compute_skill(annotator_score.accuracy) < SPAMMING_SKILL_RATIO * team_skill
    return (
        annotator_score.checked >= MIN_VOTES_TO_FLAG
        and is_near_baseline
        and annotator_score.compute_skill(annotator_score.high) < team_skill
    )
