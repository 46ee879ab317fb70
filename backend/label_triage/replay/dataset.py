"""A completed labelling job: the content, every vote and any gold labels."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from label_triage.content import Content, Fetcher
from label_triage.errors import TriageError
from label_triage.features import DiskCache, Features, ProgressCallback, extract_features
from label_triage.questions import Answer, LabelSchema
from label_triage.snapshot import NO_ANSWER, UNKNOWN_ANNOTATOR, Bools, Ints, ModelVotes, Votes


@dataclass(frozen=True)
class Dataset:
    """The input of a replay. Classes, answers and annotators are sorted, so indices leak no vote or gold label."""

    name: str
    schema: LabelSchema
    item_ids: Sequence[str]  # in file order
    contents: Sequence[Sequence[Content]]
    fetch: Fetcher
    namespace: str | None  # the cache namespace for `extract_features`
    answers: Sequence[Answer]  # equal to `schema.classes` if the schema is categorical
    annotators: Sequence[str]
    votes: Votes  # sorted by item, then in file order
    gold: Ints  # index into `answers`, or NO_ANSWER
    notes: tuple[str, ...] = ()  # for the user: what the loader ignored or assumed
    model_votes: ModelVotes | None = None  # a task id is the item's index + 1

    def __len__(self) -> int:
        return len(self.item_ids)

    def compute_features(self, progress: ProgressCallback | None = None) -> Features:
        """Return the items' features, using the disk cache."""
        return extract_features(self.contents, self.fetch, DiskCache(), progress, self.namespace)

    def count_votes(self) -> Ints:
        """Return the number of votes of each item."""
        return np.bincount(self.votes.task, minlength=len(self))

    def get_scored_mask(self) -> Bools:
        """Return which items count toward accuracy: those with a gold label or, if none has one, those with votes."""
        has_gold: Bools = self.gold != NO_ANSWER
        return has_gold if has_gold.any() else self.count_votes() > 0

    def compute_vote_ranks(self) -> Ints:
        """Return each vote's zero-based rank among the votes of its item."""
        return np.arange(len(self.votes.task)) - np.searchsorted(self.votes.task, self.votes.task)

    def head(self, item_count: int) -> Self:
        """Return a dataset of the first `item_count` items."""
        rows = slice(item_count)
        truncated = replace(self, item_ids=self.item_ids[rows], contents=self.contents[rows], gold=self.gold[rows])
        if self.model_votes is not None:
            model_votes = _select_model_rows(self.model_votes, self.model_votes.task_ids <= item_count)
            truncated = replace(truncated, model_votes=model_votes)
        return truncated.select_votes(self.votes.task < item_count)

    def shuffle_votes(self, seed: int, max_votes: int) -> Self:
        """Return a copy in which each item has up to `max_votes` of its votes, in random order."""
        order = np.lexsort((np.random.default_rng(seed).random(len(self.votes.task)), self.votes.task))
        return self.select_votes(order[self.compute_vote_ranks() < max_votes])

    def select_votes(self, rows: Ints | Bools) -> Self:
        """Return a copy with all items and only the votes at `rows`, an index array or a mask."""
        return replace(self, votes=self.votes.select_rows(rows))

    def select_models(self, names: Sequence[str]) -> Self:
        """Return a copy with only the predictions of the models in `names`. An empty `names` selects all."""
        known_names = self.model_votes.names if self.model_votes else ()
        if unknown_names := [name for name in names if name not in known_names]:
            raise TriageError(
                f"--models names {unknown_names[0]!r}, which has no predictions; "
                f"{self.name} has {', '.join(known_names) or 'no predictions at all'}."
            )
        if not names or self.model_votes is None:
            return self
        is_selected = np.isin(known_names, names)[self.model_votes.model]
        return replace(self, model_votes=_select_model_rows(self.model_votes, is_selected))


def _select_model_rows(votes: ModelVotes, mask: Bools) -> ModelVotes | None:
    """Return the rows of `votes` in `mask`, without the models that have no row left. None if `mask` is all false."""
    if not mask.any():
        return None
    remaining_models, model_indices = np.unique(votes.model[mask], return_inverse=True)
    names = tuple(votes.names[index] for index in remaining_models)
    return ModelVotes(names, votes.task_ids[mask], model_indices, votes.answer[mask], votes.score[mask])


def index_answers(schema: LabelSchema, answers: Sequence[Answer | None]) -> tuple[Sequence[Answer], Ints]:
    """Return the distinct answers, and the index among them of each of `answers`, with NO_ANSWER for None."""
    if schema.classes is not None:
        index_by_class = {name: index for index, name in enumerate(schema.classes)}
        indices = [NO_ANSWER if answer is None else index_by_class[answer] for answer in answers]
        return schema.classes, np.array(indices, np.int64)
    keys = [None if answer is None else json.dumps(answer, sort_keys=True) for answer in answers]
    answer_by_key = {key: answer for key, answer in zip(keys, answers, strict=True) if key is not None}
    index_by_key = {key: index for index, key in enumerate(sorted(answer_by_key))}
    indices = [NO_ANSWER if key is None else index_by_key[key] for key in keys]
    return [answer_by_key[key] for key in index_by_key], np.array(indices, np.int64)


def index_votes(
    item_indices: Sequence[int], annotator_names: Sequence[str], answer_indices: Ints
) -> tuple[list[str], Votes]:
    """Return the distinct annotators, and the votes sorted by item. The arguments have one entry per annotation.

    Only an annotator's first answer on an item is a vote. An empty name is anonymous, and is never deduplicated.
    """
    distinct_names = sorted(set(annotator_names) - {""})
    index_by_name = {name: index for index, name in enumerate(distinct_names)} | {"": UNKNOWN_ANNOTATOR}
    items = np.array(item_indices, np.int64)
    annotators = np.array([index_by_name[name] for name in annotator_names], np.int64)
    is_vote = annotators == UNKNOWN_ANNOTATOR
    is_vote[np.unique(items * (len(distinct_names) + 1) + annotators + 1, return_index=True)[1]] = True
    rows = np.flatnonzero(is_vote)
    rows = rows[np.argsort(items[rows], kind="stable")]
    return distinct_names, Votes(items[rows], annotators[rows], answer_indices[rows])
