"""When Label Studio's ground-truth star marks an expert's answer. The live loop and the replay share this rule."""

from collections.abc import Sequence
from typing import NamedTuple


class StarState(NamedTuple):
    """One submitted annotation."""

    is_starred: bool
    is_imported: bool


def find_expert_star(annotations: Sequence[StarState]) -> int | None:
    """Return the index of the annotation of one task whose star was set deliberately, or None.

    An import stars every annotation unless the file says otherwise. So the star of an imported annotation counts only
    beside an imported annotation that has none. A task with several stars has no deliberate one: Label Studio removes
    the others when a user sets a star.
    """
    starred = [index for index, annotation in enumerate(annotations) if annotation.is_starred]
    if len(starred) != 1:
        return None
    has_unstarred_import = any(each.is_imported and not each.is_starred for each in annotations)
    return starred[0] if has_unstarred_import or not annotations[starred[0]].is_imported else None
