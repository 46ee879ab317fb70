"""How good merged spans are and what they cost, and how fast each kind of question and each medium is.

    python -m benchmarks.kinds spans SET   # a recorded set of spans with gold labels
    python -m benchmarks.kinds questions   # simulated annotators
    python -m benchmarks.kinds media       # generated files

Times are CPU time.
"""

import argparse
import io
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from label_triage.content import Content, Medium
from label_triage.features import DiskCache, extract_features, warm_cache
from label_triage.model.structured import fit_structured_model
from label_triage.questions import Answer, LabelSchema
from label_triage.replay.baselines import compute_convex_frontier
from label_triage.replay.dataset import Dataset, index_answers
from label_triage.replay.loaders import load_dataset
from label_triage.replay.simulator import run_replay
from label_triage.routing import engine
from label_triage.settings import Settings
from label_triage.snapshot import Floats, Totals, Votes
from tests.features.samples import make_audio, make_pdf, make_video
from tests.questions.configs import QUESTION_CONFIGS
from tests.questions.crowds import build_seed_snapshot
from tests.questions.editor import WORDS, build_task_data, simulate_result

GOAL = 0.9  # F1
ERROR_COSTS = (14, 16)  # around the price of an error at which the goal is reached

Spans = frozenset[tuple[int, int, str]]


def measure_time[Result](action: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
    start = time.process_time()
    return action(*arguments), time.process_time() - start


def get_spans(answer: Answer | None) -> Spans:
    return frozenset((span["start"], span["end"], "|".join(span["labels"])) for span in answer or ())


def count_span_matches(predicted: Sequence[Spans], gold: Sequence[Spans]) -> Floats:
    """For each item, the numerator and the denominator that it adds to the exact-match F1."""
    return np.array([(2 * len(a & b), len(a) + len(b)) for a, b in zip(predicted, gold, strict=True)], float)


def compute_f1(predicted: Sequence[Spans], gold: Sequence[Spans]) -> float:
    return float(np.divide(*count_span_matches(predicted, gold).sum(axis=0)))


def aggregate_spans(votes: Sequence[Spans], fraction: float) -> Spans:
    """The spans that more than this share of the votes have."""
    times = Counter(span for vote in votes for span in vote)
    return frozenset(span for span in times if times[span] > fraction * len(votes))


def evaluate_escalation(
    votes: Sequence[Sequence[Spans]], gold: Sequence[Spans], fraction: float, expert_cost: float
) -> float:
    """What the goal costs if, after these votes, experts take the items whose votes are furthest from their label."""
    predicted = [aggregate_spans(task_votes, fraction) for task_votes in votes]
    parts = [
        count_span_matches(task_votes, [label] * len(task_votes)).reshape(-1, 2)
        for task_votes, label in zip(votes, predicted, strict=True)
    ]
    uncertainty = [((part[:, 1] - part[:, 0]) / np.maximum(part[:, 1], 1)).sum() / max(len(part), 1) for part in parts]
    order = np.lexsort((np.random.default_rng(0).random(len(gold)), np.negative(uncertainty)))
    before = count_span_matches(predicted, gold)
    totals = np.vstack([before.sum(axis=0), (count_span_matches(gold, gold) - before)[order]]).cumsum(axis=0)
    sent = int(np.argmax(totals[:, 0] >= GOAL * totals[:, 1]))
    return (sum(map(len, votes)) + expert_cost * sent) / len(gold)


def measure_spans(recorded: Dataset, error_costs: Sequence[float], audit: int) -> None:
    settings, features = Settings(audit=audit), recorded.compute_features()
    spans, counts = [get_spans(answer) for answer in recorded.answers], recorded.count_votes()
    gold = [spans[index] for index in recorded.gold]
    votes = [
        [spans[index] for index in submitted] for submitted in np.split(recorded.votes.answer, np.cumsum(counts)[:-1])
    ]
    fractions = np.arange(11) / 20
    plain = {
        fraction: compute_f1([aggregate_spans(task_votes, fraction) for task_votes in votes], gold)
        for fraction in fractions
    }
    print(f"All {counts.mean():.2f} votes an item, and no experts")
    print(f"  majority               F1 {plain[0.5]:.3f}\n  best vote threshold    F1 {max(plain.values()):.3f}")
    snapshot = build_seed_snapshot(recorded.schema, recorded.answers, recorded.votes)
    for title, content in ("model without the text", None), ("model", features):
        model, seconds = measure_time(fit_structured_model, snapshot, content)
        score = compute_f1(list(map(get_spans, model.predict(snapshot).label)), gold)
        print(f"  {title:22} F1 {score:.3f}, fitted in {seconds:.1f} s", flush=True)

    print(f"With experts at {settings.expert_cost:g} votes each, and an audit of {audit}")
    fixed, size, fraction = min(
        (
            evaluate_escalation([task_votes[:size] for task_votes in votes], gold, fraction, settings.expert_cost),
            size,
            fraction,
        )
        for size in range(1, int(counts.max()) + 1)
        for fraction in fractions[::2]
    )
    print(f"  fixed votes, the best in hindsight ({size}, threshold {fraction:g}): F1 {GOAL} costs {fixed:.2f}")
    points = []
    for price in error_costs:
        outcome, seconds = measure_time(run_replay, recorded, features, settings.with_changes(error_cost=price))
        points.append((outcome.cost, 1 - compute_f1(list(map(get_spans, outcome.labels)), gold)))
        used_votes = f"{outcome.vote_counts.mean():.2f} votes, {outcome.has_expert_answer.mean():.1%} to experts"
        print(
            f"  --error-cost {price:g}: F1 {1 - points[-1][1]:.3f} costs {outcome.cost:.2f} "
            f"({used_votes}; {seconds:.0f} s)"
        )
    costs, errors = compute_convex_frontier(np.array(points)).T
    if errors.min() <= 1 - GOAL <= errors.max():
        cost = np.interp(GOAL, 1 - errors, costs)
        print(f"  between these, F1 {GOAL} costs {cost:.2f}, which is {cost / fixed:.2f} of the fixed votes' cost")


def measure_questions(tasks: int = 200, voters: int = 5) -> None:
    """One vote in five holds another opinion. An answer with regions has four."""
    print(
        "| Kind | Read a vote (µs) | Merge a task (µs) | Train (ms a task) | Route (ms a task) |\n|---|--:|--:|--:|--:|"
    )
    task, annotator = np.divmod(np.arange(tasks * voters), voters)
    vote_answers = (task + np.random.default_rng(0).choice(3, len(task), p=[0.8, 0.1, 0.1])) % 3
    for name, config in QUESTION_CONFIGS.items():
        form, data, settings = LabelSchema.parse(config), build_task_data(config), Settings()
        results = [
            simulate_result(config, data, vote_answer, hand, 4)
            for hand, vote_answer in enumerate(vote_answers.tolist(), 1)
        ]
        submitted, reading = measure_time(
            list[Answer], map(form.parse_result, results, [data] * len(results), strict=False)
        )
        _, merging = measure_time(
            list, map(form.aggregate, [submitted[index : index + voters] for index in range(0, len(submitted), voters)])
        )
        answers, positions = index_answers(form, submitted)
        snapshot = build_seed_snapshot(form, answers, Votes(task, annotator, positions))
        model, training = measure_time(engine.fit, snapshot, None, settings)
        _, routing = measure_time(engine.decide_routes, snapshot, model, settings, Totals(tasks, len(task), 0, 0))
        micro = f"{reading / len(task) * 1e6:,.0f} | {merging / tasks * 1e6:,.0f}"
        print(f"| {name} | {micro} | {training / tasks * 1e3:.2f} | {routing / tasks * 1e3:.2f} |", flush=True)


def build_samples(rng: np.random.Generator) -> dict[str, tuple[Medium, Any]]:
    """A new content of each medium: a value, or a file's bytes."""

    def generate_text(count: int) -> str:
        return " ".join(rng.choice(WORDS, count))

    photo = io.BytesIO()
    Image.fromarray(rng.integers(256, size=(48, 64, 3), dtype=np.uint8)).resize((1024, 768)).save(photo, "JPEG")
    colours = [tuple(colour) for colour in rng.integers(256, size=(3, 3)).tolist()]
    return {
        "text, 20 words": ("text", generate_text(20)),
        "text, 5,000 words": ("text", generate_text(5000)),
        "HTML, 200 words": ("html", "".join(f"<p>{generate_text(20)}</p>" for _ in range(10))),
        "dialogue, 10 turns": (
            "dialogue",
            [{"author": "AB"[turn % 2], "text": generate_text(12)} for turn in range(10)],
        ),
        "table, 10 cells": ("table", {name: generate_text(1) for name in WORDS[:10]}),
        "10 numbers": ("numbers", {name: rng.random() for name in WORDS[:10]}),
        "embedding, 384 numbers": ("vector", rng.random(384).tolist()),
        "time series, 3 × 5,000 points": ("series", {name: rng.random(5000).tolist() for name in "xyz"}),
        "image, 1024 × 768 JPEG": ("image", photo.getvalue()),
        "audio, 10 s of MP3": ("audio", make_audio(rng.uniform(200, 2000), 10, "mp3", "libmp3lame")),
        "video, 3 s at 640 × 360": ("video", make_video(colours, 25, (640, 360))),
        "PDF, 10 pages": ("pdf", make_pdf(*(generate_text(12) for _ in range(10)))),
    }


def measure_media(tasks: int = 10) -> None:
    """The first task of each medium is not timed, since it loads the models."""
    print("| Content | Decode and encode (ms) |\n|---|--:|")
    rng = np.random.default_rng(0)
    drawn = [build_samples(rng) for _ in range(tasks + 1)]
    for name, (medium, example) in drawn[0].items():
        files = {str(index): sample[name][1] for index, sample in enumerate(drawn)}
        rows = [
            [Content("slot", medium, url=index) if isinstance(example, bytes) else Content("slot", medium, value)]
            for index, value in files.items()
        ]
        with tempfile.TemporaryDirectory() as directory:
            arguments = files.__getitem__, DiskCache(Path(directory))
            warm_cache(rows[:1], *arguments, "benchmark")
            _, seconds = measure_time(warm_cache, rows[1:], *arguments, "benchmark")
            features = extract_features(rows, *arguments, namespace="benchmark")
        if problems := [*features.read_errors.values(), *features.notes]:
            raise SystemExit(f"{name}: {problems[0]}")
        print(f"| {name} | {seconds / tasks * 1e3:,.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    spans = commands.add_parser("spans")
    spans.add_argument("set", type=Path)
    spans.add_argument("--error-costs", type=float, nargs="+", default=ERROR_COSTS)
    spans.add_argument("--audit", type=int, default=Settings().audit)
    commands.add_parser("questions")
    commands.add_parser("media")
    options = parser.parse_args()
    if options.command == "spans":
        measure_spans(load_dataset(options.set), options.error_costs, options.audit)
    else:
        {"questions": measure_questions, "media": measure_media}[options.command]()


if __name__ == "__main__":
    main()
