"""Text and image features, with and without their pretrained models, and the cache."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_digits, load_sample_image

from label_triage.content import Content
from label_triage.features import DiskCache, extract_features, image, text


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LABEL_TRIAGE_TEXT_MODEL", "none")
    monkeypatch.setenv("LABEL_TRIAGE_IMAGE_MODEL", "none")
    return DiskCache(tmp_path)


def encode_png(pixels):
    Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def compute_text_features(texts, cache):
    return extract_features([[Content("text", "text", value)] for value in texts], None, cache)


def compute_image_features(files, cache, fetch=None):
    contents = [[Content("image", "image", url=str(index))] for index in range(len(files))]
    return extract_features(contents, fetch or (lambda url: files[int(url)]), cache, namespace="project")


def find_nearest_neighbours(features, encoder):
    """Return value row's nearest neighbour by cosine similarity in the columns of `encoder`."""
    if features.notes and "the Hub download failed" in features.notes[0]:
        pytest.skip(features.notes[0])
    (rows,) = (features.matrix[:, block.columns] for block in features.blocks if block.encoder == encoder)
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return (rows @ rows.T - 9 * np.eye(len(rows))).argmax(axis=1)


def test_ngrams_match_related_texts_in_any_script(cache):
    texts = [
        "返金してください",
        "返金はいつですか",
        "Где моя посылка?",
        "ПОСЫЛКА потеряна",
        "पासवर्ड भूल गया",
        "नया पासवर्ड",
    ]
    assert find_nearest_neighbours(compute_text_features(texts, cache), "ngrams").tolist() == [1, 0, 3, 2, 5, 4]


def test_sentence_encoder_matches_paraphrases_without_common_words(cache, monkeypatch):
    monkeypatch.delenv("LABEL_TRIAGE_TEXT_MODEL")
    texts = [
        "the puppy barked",
        "a dog was howling",
        "refund my payment",
        "give money back",
        "rainy day",
        "wet weather",
    ]
    assert find_nearest_neighbours(compute_text_features(texts, cache), "sentence").tolist() == [1, 0, 3, 2, 5, 4]


def test_unavailable_model_adds_a_note_and_falls_back_to_ngrams(cache, monkeypatch, tmp_path):
    monkeypatch.setenv("LABEL_TRIAGE_TEXT_MODEL", str(tmp_path))
    features = compute_text_features(["red fox", "red hen", "old hen"], cache)
    assert "n-grams only" in features.notes[0] and [block.encoder for block in features.blocks] == ["ngrams"]


@given(st.text(st.characters(codec=None)), st.integers(1, 400))
def test_passage_count_and_length_are_bounded(fragment, repeat_count):
    passages = text.extract_passages(fragment * repeat_count)
    assert 1 <= len(passages) <= text.MAX_PASSAGES
    assert all(len(passage.encode().decode()) <= text.MAX_PASSAGE_CHARACTERS for passage in passages)


def test_fisher_vectors_separate_digit_classes(cache):
    digits = load_digits()
    files = [encode_png(np.kron(pixels * 15, np.ones((4, 4)))) for pixels in digits.images[:100]]
    assert (
        digits.target[find_nearest_neighbours(compute_image_features(files, cache), "fisher")] == digits.target[:100]
    ).mean() > 0.7


def test_dinov2_matches_a_mirrored_greyscale_copy(cache, monkeypatch):
    monkeypatch.delenv("LABEL_TRIAGE_IMAGE_MODEL")
    scenes = [load_sample_image(name)[::2, ::2] for name in ("china.jpg", "flower.jpg")]
    files = [encode_png(view) for scene in scenes for view in (scene, scene[:, ::-1].mean(axis=2))]
    assert find_nearest_neighbours(compute_image_features(files, cache), "dinov2").tolist() == [1, 0, 3, 2]


def test_file_is_fetched_once_and_oversized_image_fails_only_its_task(cache, monkeypatch):
    monkeypatch.setattr(image, "MAX_PIXELS", 40 * 40)
    files, fetched_urls = (
        [encode_png(np.random.default_rng(side).integers(256, size=(side, side))) for side in (39, 40, 41)],
        [],
    )

    def fetch_file(url):
        fetched_urls.append(url)
        return files[int(url)]

    first, second = compute_image_features(files, cache, fetch_file), compute_image_features(files, cache, fetch_file)
    assert sorted(fetched_urls) == ["0", "1", "2", "2"] and np.array_equal(first.matrix, second.matrix)
    assert first.matrix.any(axis=1).tolist() == [True, True, False] and "1,600 pixels" in first.read_errors[2]
