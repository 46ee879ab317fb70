"""The public Python interface of the replay, on data frames."""

from pathlib import Path
from typing import Any

import pandas as pd

from label_triage.errors import TriageError
from label_triage.questions.class_targets import resolve_class_targets
from label_triage.replay.loaders import load_dataset_from_frames
from label_triage.replay.result import ReplayResult
from label_triage.replay.simulator import run_replay
from label_triage.settings import LIVE_ONLY_FIELDS, Settings


def replay_votes(
    items: pd.DataFrame,
    votes: pd.DataFrame,
    *,
    predictions: pd.DataFrame | None = None,
    folder: Path | str | None = None,
    expert_delay: float = 0,
    **settings: Any,
) -> ReplayResult:
    """Route recorded votes as a live project would have, and return the labels, their cost and their accuracy.

    `items` has the columns `item`, optionally `gold`, and any content (`text`, `image`, numbers). `votes` has `item`,
    `label` and optionally `worker`; an item's votes are revealed in row order. `predictions` has `item`, `model`,
    `label` and optionally `score`. `folder` is the directory of the media files that `items` references. Other
    keywords are the settings of `label-triage replay`, with `seed_votes` for its `--votes`.
    Class targets are dicts, such as `target_recall={"spam": 0.95}`.

        result = replay_votes(items, votes, target_accuracy=0.95, expert_cost=8)
        result.cost, result.accuracy, result.frame()
    """
    if "seed_votes" in settings:
        settings["votes"] = settings.pop("seed_votes")
    for name in settings:
        if name in LIVE_ONLY_FIELDS or name not in Settings.model_fields:
            raise TriageError(f"A replay has no setting {name!r}. `label-triage replay --help` lists the settings.")
    replay_settings = Settings().with_changes(**settings)
    dataset = load_dataset_from_frames(
        items,
        votes,
        None if folder is None else Path(folder),
        replay_settings.tolerance,
        questions=replay_settings.questions,
        embedding_field=replay_settings.embedding_field,
        predictions=predictions,
    ).select_models(replay_settings.models)
    replay_settings = resolve_class_targets(replay_settings, dataset.schema)
    return run_replay(dataset, dataset.compute_features(), replay_settings, expert_delay)
