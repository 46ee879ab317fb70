"""Reading a project's stored predictions, and classifying their versions."""

from label_triage.studio.client import LabelStudioClient
from label_triage.studio.hooks import ProjectModels, is_own_version
from label_triage.studio.tasks import JsonObject

REVIEW_VERSION = "crowd"  # the model version of the answers that --expert-review fills in
LLM_VERSION_PREFIX = "llm:"  # followed by the value of --llm
# `read_predictions` is unpaged: this many take about 30 s and 80 MB in one response.
MAX_UNPAGED_COUNT = 200_000


def is_model_version(version: str) -> bool:
    """Return whether predictions of `version` are a model's answers, not this service's scores or merged votes."""
    return version != REVIEW_VERSION and not is_own_version(version)


def format_version(version: str) -> str:
    """Return the display name of `version`, which may be empty."""
    return version or "(no version)"


def count_model_predictions(models: ProjectModels) -> dict[str, int]:
    """Return the prediction count of each version that `is_model_version`."""
    return {version: count for version, count in models.counts.items() if is_model_version(version)}


def read_predictions(studio: LabelStudioClient, project: int) -> list[JsonObject]:
    """Return all predictions of `project`. Per prediction, this is about ten times faster than the task listing."""
    predictions: list[JsonObject] = studio.send_checked_request(
        f"list the predictions of project {project}", "GET", "/api/predictions/", params={"project": project}
    ).json()
    return predictions
