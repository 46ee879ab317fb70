"""Reading and storing the predictions of --llm."""

import json
from collections.abc import Sequence

from label_triage.studio.client import LabelStudioClient
from label_triage.studio.tasks import JsonObject, build_filter


def count_predictions(studio: LabelStudioClient, project: int, version: str) -> int:
    """Return the number of predictions of `version`."""
    path = f"/api/projects/{project}/model-versions/"
    body = studio.send_checked_request("count the LLM's predictions", "GET", path, params={"extended": "true"}).json()
    return sum(row["count"] for row in body["static"] if row["model_version"] == version)


def read_predicted_tasks(studio: LabelStudioClient, project: int, version: str, ids: Sequence[int]) -> list[JsonObject]:
    """Return the existing tasks among `ids`, each with `data` and its `predictions` of `version`, oldest first."""
    params = {
        "project": project,
        "fields": "all",
        "include": "id,data,predictions,result,score,model_version,created_at",
        "resolve_uri": "false",
        "page_size": len(ids),
        "query": json.dumps(build_filter(("id", "in_list", "Number", list(ids)))),
    }
    body = studio.send_checked_request("read the LLM's predictions", "GET", "/api/tasks/", params=params).json()
    tasks: list[JsonObject] = body["tasks"]
    for task in tasks:
        predictions = (prediction for prediction in task["predictions"] if prediction["model_version"] == version)
        task["predictions"] = sorted(predictions, key=lambda prediction: prediction["id"])
    return tasks


def import_predictions(studio: LabelStudioClient, project: int, predictions: Sequence[JsonObject]) -> None:
    """Add `predictions` without changing their tasks or the project's model version. Not idempotent.

    Label Studio silently drops a prediction that does not fit the labelling config.
    """
    path = f"/api/projects/{project}/import/predictions"
    studio.send_checked_request("store the LLM's predictions", "POST", path, json=predictions)
