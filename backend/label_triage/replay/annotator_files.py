"""Joins the files of annotators who each labelled their own copy of a project."""

import re
from collections.abc import Sequence

import pandas as pd

# Label Studio stores an upload under its project's id, with a random prefix.
UPLOAD_PREFIX_PATTERN = re.compile(r"(?:https?://[^/\s\"]+)?/data/upload/\d+/[0-9a-f]{8}-")


def resolve_annotator_names(files: Sequence[str], items: Sequence[str], annotators: Sequence[str]) -> list[str]:
    """Return the annotator of each vote. The arguments have one entry for each vote.

    Separate installations number their users alike. So if two files have the same annotator on the same item, every
    file with a single annotator stands for a separate one.
    """
    votes = pd.DataFrame({"file": files, "item": items, "annotator": annotators})
    if not votes.drop_duplicates().duplicated(["item", "annotator"]).any():
        return list(annotators)
    return list(votes.file.where(votes.groupby("file").annotator.transform("nunique") == 1, votes.annotator))
