"""A BIO span tagger trained on the project's own labels: multinomial logistic regression on hashed token features.

Most annotator errors are missed spans, and words and contexts recur across tasks. Predictions are out of fold, so the
tagger counts as one more voter, whose error rates are estimated like an annotator's.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import softmax

from label_triage.questions import Answer
from label_triage.snapshot import Floats, Ints

FOLD_COUNT = 4
MIN_SPAN_COUNT = 100  # labelled spans needed for training
MIN_SPAN_PROBABILITY = 0.1  # of a suggested span
MAX_SPAN_PROBABILITY = 0.999  # keeps its logit finite
MAX_SPAN_TOKENS = 8
EPOCH_COUNT = 3
BATCH_TOKENS = 2048
LEARNING_RATE = 0.5  # of AdaGrad
INITIAL_ACCUMULATOR = 0.1  # of AdaGrad

# Limits on time and memory.
MIN_SAMPLE_WEIGHT = 0.02  # texts with a lower weight are not trained on
MAX_TRAINING_TOKENS = 200_000
MAX_TOKENS = 2_000_000  # later texts get no suggestions
MAX_CLASS_COUNT = 30  # the most frequent labels
PREDICTION_BATCH_TOKENS = 50_000

_TOKEN_PATTERN = re.compile(r"[^\W\u3040-\u9fff]+|\S")
_AFFIX_SLICES = (slice(3), slice(-2, None), slice(-3, None), slice(-4, None))

TaggedSpans = tuple[Answer, list[float]]
"""The spans of one text, and the probability of each."""


class _ScoredSpan(NamedTuple):
    probability: float
    first_token: int
    last_token: int
    class_index: int


class Tagger:
    """The tokens of `texts`, concatenated, and their features."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts
        words, self._token_text, self._starts, self._ends = _tokenize_texts(texts)
        self._features = _extract_features(words, self._token_text) if words else np.empty((0, 0), np.int64)

    def predict_spans(self, labels: Sequence[Answer | None], sample_weight: Floats) -> list[TaggedSpans | None]:
        """Return each text's non-overlapping spans, from a model trained on the `labels` of the other folds.

        `sample_weight`, of shape (texts,), is from 0 to 1. A text that is empty or beyond MAX_TOKENS gets None, as do
        all texts if `labels` has fewer than MIN_SPAN_COUNT spans.
        """
        class_counts = Counter(span["labels"][0] for label in labels for span in label or () if _has_one_label(span))
        texts, token_text = self._texts, self._token_text
        if class_counts.total() < MIN_SPAN_COUNT or not len(token_text):
            return [None] * len(texts)
        classes = [name for name, _ in class_counts.most_common(MAX_CLASS_COUNT)]
        spans = self._score_spans(self._encode_tags(labels, classes), sample_weight[token_text], 2 * len(classes) + 1)
        results: list[TaggedSpans | None] = [
            ([], []) if text and index <= token_text[-1] else None for index, text in enumerate(texts)
        ]
        is_covered = np.zeros(len(token_text), bool)
        for probability, first, last, class_index in sorted(spans, reverse=True):
            if not is_covered[first : last + 1].any() and (result := results[token_text[first]]):
                is_covered[first : last + 1] = True
                start, end = int(self._starts[first]), int(self._ends[last])
                span_text = texts[token_text[first]][start:end]
                result[0].append({"start": start, "end": end, "text": span_text, "labels": [classes[class_index]]})
                result[1].append(round(min(probability, MAX_SPAN_PROBABILITY), 3))
        return results

    def _encode_tags(self, labels: Sequence[Answer | None], classes: list[str]) -> Ints:
        """Return each token's BIO tag: 0 outside a span, and 2c + 1 (begin) or 2c + 2 (inside) for class c."""
        bounds = np.searchsorted(self._token_text, np.arange(len(labels) + 1)).tolist()
        tags = np.zeros(len(self._token_text), np.int64)
        for label, (low, high) in zip(labels, pairwise(bounds), strict=True):
            for span in label or ():
                if _has_one_label(span) and span["labels"][0] in classes:
                    start = low + self._ends[low:high].searchsorted(span["start"], side="right")
                    stop = low + self._starts[low:high].searchsorted(span["end"])
                    tags[start:stop] = 2 * classes.index(span["labels"][0]) + 1 + (np.arange(start, stop) > start)
        return tags

    def _score_spans(self, tags: Ints, token_weight: Floats, tag_count: int) -> list[_ScoredSpan]:
        """Return the result of `_decode_spans` for each fold of texts, from a model trained on the other folds."""
        features, token_text, rng, spans = self._features, self._token_text, np.random.default_rng(0), []
        for fold in range(FOLD_COUNT):
            is_held_out = token_text % FOLD_COUNT == fold
            rows = rng.permutation(np.flatnonzero(~is_held_out & (token_weight > MIN_SAMPLE_WEIGHT)))
            rows, held_out = rows[:MAX_TRAINING_TOKENS], np.flatnonzero(is_held_out)
            known_keys, weights = _train_classifier(features[rows], tags[rows], token_weight[rows], tag_count)
            boundary_texts = token_text[held_out[PREDICTION_BATCH_TOKENS::PREDICTION_BATCH_TOKENS]]
            for batch in np.split(held_out, np.searchsorted(token_text[held_out], boundary_texts)):
                keys, columns = np.unique(features[batch], return_inverse=True)
                indices = np.searchsorted(known_keys, keys).clip(max=len(known_keys) - 1)
                batch_weights = weights[indices] * (known_keys[indices] == keys)[:, None]
                probabilities = softmax(_build_design_matrix(columns, len(keys)) @ batch_weights, axis=1)
                spans += _decode_spans(probabilities, token_text[batch], batch)
        return spans


def _build_design_matrix(columns: Ints, column_count: int) -> Any:
    """Return a sparse binary matrix with ones at `columns`, of shape (rows, features per row)."""
    offsets = np.arange(0, columns.size + 1, columns.shape[1])
    return sparse.csr_array((np.ones(columns.size, np.float32), columns.ravel(), offsets), (len(columns), column_count))


def _has_one_label(span: Answer) -> bool:
    return len(span["labels"]) == 1 and isinstance(span["labels"][0], str)


def _tokenize_texts(texts: Sequence[str]) -> tuple[list[str], Ints, Ints, Ints]:
    """Return each token's word, text index, start offset and end offset."""
    words: list[str] = []
    locations: list[tuple[int, int, int]] = []
    for index, text in enumerate(texts):
        matches = list(_TOKEN_PATTERN.finditer(text))
        if len(words) + len(matches) > MAX_TOKENS:
            break
        words += [match[0] for match in matches]
        locations += [(index, *match.span()) for match in matches]
    token_text, starts, ends = np.array(locations, np.int64).reshape(-1, 3).T.copy()
    return words, token_text, starts, ends


def _extract_features(words: list[str], token_text: Ints) -> Ints:
    """Return shape (tokens, templates): one hash key for each feature template over a token and its neighbours."""
    vocabulary: dict[str, int] = {}
    word_ids = np.array([vocabulary.setdefault(word, len(vocabulary)) for word in words])

    def encode_attribute(values: list[str]) -> Ints:
        """Map one value for each vocabulary word to one positive id for each token."""
        ids: dict[str, int] = {}
        return np.take([ids.setdefault(value, len(ids) + 1) for value in values], word_ids)

    def shift_ids(ids: Ints, offset: int) -> Ints:
        """Return the id of the token at `offset` from each token, or 0 outside its text."""
        indices = np.arange(len(ids)) + offset
        is_in_text = (indices >= 0) & (indices < len(ids)) & (token_text.take(indices, mode="clip") == token_text)
        return np.where(is_in_text, ids.take(indices, mode="clip"), 0)

    lower = encode_attribute([word.casefold() for word in vocabulary])
    shape = encode_attribute([_compute_word_shape(word) for word in vocabulary])
    occurs_in_lowercase = encode_attribute([str(word.lower() in vocabulary) for word in vocabulary])
    previous_shape, next_shape = shift_ids(shape, -1), shift_ids(shape, 1)
    templates = [
        (lower,),
        (shape,),
        (lower, shape),
        (shape, occurs_in_lowercase, previous_shape),
        *((encode_attribute([word[affix].casefold() for word in vocabulary]), shape) for affix in _AFFIX_SLICES),
        *((shift_ids(lower, offset), shape) for offset in (-2, -1, 1, 2)),
        *((shift_ids(lower, offset), lower) for offset in (-1, 1)),
        (previous_shape, shape, next_shape),
        (shift_ids(shape, -2), previous_shape, shape),
        (shape, next_shape, shift_ids(shape, 2)),
        (shape, next_shape, shift_ids(occurs_in_lowercase, 1)),
    ]
    columns = []
    for index, template in enumerate(templates):
        key = np.full(len(words), index)
        for ids in template:
            key = key * 1_000_003 + ids  # a polynomial hash; overflow is intended
        columns.append(key * 64 + index)
    return np.stack(columns, axis=1)


def _compute_word_shape(word: str) -> str:
    """Return the character classes of `word` with runs cut to two: "London" gives "Aaa"."""
    classes = (
        "A" if char.isupper() else "a" if char.isalpha() else "0" if char.isdigit() else char for char in word[:20]
    )
    return re.sub(r"(.)\1+", r"\1\1", "".join(classes))


def _train_classifier(
    features: Ints, tags: Ints, token_weight: Floats, tag_count: int
) -> tuple[Ints, NDArray[np.float32]]:
    """Run mini-batch AdaGrad. Return the sorted feature keys, and weights of shape (keys, tags)."""
    slices = [slice(start, start + BATCH_TOKENS) for start in range(0, len(tags), BATCH_TOKENS)]
    encodings = [np.unique(features[rows], return_inverse=True) for rows in slices]
    all_keys = np.sort(np.concatenate([[0], *(keys for keys, _ in encodings)]))
    known_keys = all_keys[np.append(True, all_keys[1:] != all_keys[:-1])]  # np.unique hashes, which is 10 times slower
    weights = np.zeros((len(known_keys), tag_count), np.float32)
    accumulator = np.full_like(weights, INITIAL_ACCUMULATOR)
    batches = [
        (rows, np.searchsorted(known_keys, keys), _build_design_matrix(columns, len(keys)))
        for rows, (keys, columns) in zip(slices, encodings, strict=True)
    ]
    for rows, indices, design in batches * EPOCH_COUNT:
        batch_weights = weights.take(indices, axis=0)
        residual = softmax(design @ batch_weights, axis=1)
        residual[np.arange(len(residual)), tags[rows]] -= 1
        gradient = design.T @ (residual * token_weight[rows, None].astype(np.float32))
        accumulator[indices] = squared_sum = accumulator.take(indices, axis=0) + gradient**2
        weights[indices] = batch_weights - LEARNING_RATE * gradient / np.sqrt(squared_sum)
    return known_keys, weights


def _decode_spans(probabilities: NDArray[np.float32], token_text: Ints, token_indices: Ints) -> list[_ScoredSpan]:
    """Return every span above MIN_SPAN_PROBABILITY, from tag `probabilities` of shape (tokens, tags).

    A span's extent has the product of its tokens' probabilities; its class pools the log probabilities of all of them.
    The result refers to tokens by their `token_indices`.
    """
    begin, inside = probabilities[:, 1::2].sum(axis=1), probabilities[:, 2::2].sum(axis=1)
    has_next = np.append(token_text[1:] == token_text[:-1], False)
    end = 1 - np.roll(inside, -1) * has_next
    class_log_probability = np.log(probabilities[:, 1::2] + probabilities[:, 2::2] + 1e-9)
    first = last = np.flatnonzero(begin > MIN_SPAN_PROBABILITY)
    prefix_probability, class_logits = begin[first], class_log_probability[first]
    spans: list[_ScoredSpan] = []
    for length in range(1, MAX_SPAN_TOKENS + 1):
        class_probability = softmax(class_logits / np.sqrt(length), axis=1)
        probability = prefix_probability * end[last] * class_probability.max(axis=1)
        columns = probability, token_indices[first], token_indices[last], class_probability.argmax(axis=1)
        is_probable = probability > MIN_SPAN_PROBABILITY
        spans += map(_ScoredSpan, *(column[is_probable].tolist() for column in columns), strict=True)
        can_extend = has_next[last] & (prefix_probability > MIN_SPAN_PROBABILITY)
        first, last = first[can_extend], last[can_extend] + 1
        prefix_probability = prefix_probability[can_extend] * inside[last]
        class_logits = class_logits[can_extend] + class_log_probability[last]
    return spans
