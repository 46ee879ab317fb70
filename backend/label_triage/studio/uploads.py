"""References to uploads that Label Studio keeps in cloud storage, which it resolves only in their own project."""

import re
from collections.abc import Callable
from typing import Any

DOWNLOAD_PATH = "/storage-data/uploaded/?filepath="


def translate_for_expert_project(
    data: dict[str, Any], project_id: int, get_path_prefix: Callable[[], str] = lambda: ""
) -> dict[str, Any]:
    """Return `data` with each `upload/<project_id>/<name>` replaced by the download URL that annotators are given.

    `project_id` is the original project's id, also when `data` is an expert task's. The function is idempotent, and
    like Label Studio it reads top-level values only. `get_path_prefix` is called only if `data` has such an upload.

    To build or repair an expert task, pass the client's `get_path_prefix` and compare with the stored data. To test
    whether two tasks have the same content, translate both: any earlier prefix is replaced, so the default suffices.
    """
    # The URL is root-relative because Label Studio cannot serve an absolute one if `task_data_login` is set.
    pattern = re.compile(rf"(?:(?:/[^/?]+)*{re.escape(DOWNLOAD_PATH)})?(upload/{project_id}/[^/\n]+)")
    return {
        key: get_path_prefix() + DOWNLOAD_PATH + match[1]
        if isinstance(value, str) and (match := pattern.fullmatch(value))
        else value
        for key, value in data.items()
    }
