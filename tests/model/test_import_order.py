"""The local class shares along the import order."""

import numpy as np

from label_triage.model.categorical.import_order import predict_from_order

UNIFORM = np.full((3, 1), 1 / 3)


def test_a_shuffled_order_predicts_nothing():
    for seed in range(20):
        target = np.eye(3)[:, np.random.default_rng(seed).integers(0, 3, 600)]
        assert predict_from_order(target, np.ones(600), UNIFORM) is None


def test_the_seed_predicts_the_classes_beyond_the_voted_prefix():
    index = np.arange(900)
    is_voted = (index < 250) | (index % 15 == 0)
    shares = predict_from_order(np.eye(3)[:, index // 300] * is_voted, is_voted.astype(float), UNIFORM)
    assert shares[:, [100, 457, 757]].argmax(axis=0).tolist() == [0, 1, 2]
    np.testing.assert_allclose(shares.sum(axis=0), 1)


def test_a_task_is_left_out_of_its_own_prediction():
    classes = np.arange(900) // 300
    classes[100] = 2
    assert predict_from_order(np.eye(3)[:, classes], np.ones(900), UNIFORM)[2, 100] < 0.1
