"""Counter-based random numbers, which depend on the task id and not on the other tasks in a snapshot."""

from enum import IntEnum

import numpy as np

from label_triage.snapshot import Floats, Ints

PRICE_JITTER_KEY = 1  # independent of --seed; changing it changes recorded replays


class RandomStream(IntEnum):
    """The offset from `Settings.seed` of each stream's key. The seed sample uses `Settings.seed` itself."""

    TIE_BREAK = 1
    SPOT_CHECKS = 2
    EXPLORATION = 3

    def draw_uniform(self, seed: int, task_ids: Ints) -> Floats:
        """Return this stream's number in [0, 1) for each of `task_ids`."""
        return hash_to_uniform(seed + self, task_ids)


def hash_to_uniform(key: int, task_ids: Ints) -> Floats:
    """Return a number in [0, 1) for each task, from `key` and its id alone, by the SplitMix64 mixing function."""
    state = np.full(len(task_ids), key, np.uint64)
    for word in np.uint64(0), np.asarray(task_ids).astype(np.uint64):
        state = state + (word + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return (state >> np.uint64(11)) / 2.0**53
