"""Synthetic support tickets with simulated votes. Garbled tickets have distinct words and a high error rate."""

import json
import random
from dataclasses import replace

import pandas as pd

from label_triage.replay.loaders import Dataset, load_dataset_from_frames

WORDS = {
    "Billing": ("invoice", "refund", "charge", "receipt", "payment", "price"),
    "Delivery": ("parcel", "courier", "address", "tracking", "package", "depot"),
    "Account": ("password", "login", "profile", "username", "email", "settings"),
}
NOISE = ("erm", "whatever", "thingy", "dunno", "somehow", "stuff")
VOTES_PER_TASK = 9
CLEAR_ERROR, GARBLED_ERROR = 0.01, 0.8  # the probability that a simulated annotator guesses


def build_ticket_dataset(count: int, seed: int = 0, spans: bool = False, garbled: float = 0.25) -> Dataset:
    """The question is a ticket's topic or, with `spans`, where its first word is and what that is about."""
    rng, items, votes = random.Random(seed), [], []
    for item in range(count):
        topic, is_garbled = rng.choice(list(WORDS)), rng.random() < garbled
        words = rng.choices(NOISE if is_garbled else WORDS[topic], k=5)
        voted_topics = [
            rng.choice(list(WORDS)) if rng.random() < (GARBLED_ERROR if is_garbled else CLEAR_ERROR) else topic
            for _ in range(VOTES_PER_TASK)
        ]
        gold, *labels = (json.dumps([[0, len(words[0]), name]]) if spans else name for name in (topic, *voted_topics))
        items.append((item, f"{' '.join(words)} (ticket {item})", gold))
        votes += [(item, label) for label in labels]
    frames = pd.DataFrame(items, columns=["item", "text", "gold"]), pd.DataFrame(votes, columns=["item", "label"])
    return replace(load_dataset_from_frames(*frames), name="Tickets")
