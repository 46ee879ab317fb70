"""The format version of all state that is stored in Label Studio. docs/reference.md describes each format."""

from typing import Any

from label_triage.errors import TriageError

FORMAT = 3


class NewerFormatError(TriageError):
    """Stored state that this release can neither read nor rewrite without loss."""

    def __init__(self, subject: str, project_id: int | None = None) -> None:
        self.project_id = project_id  # the crowd project, if the state is a connection
        super().__init__(f"{subject} was stored by a newer label-triage, in a format above {FORMAT}: upgrade this one.")


def is_newer_format(stored: Any) -> bool:
    """Return whether the JSON value `stored` is an object with a `format` above FORMAT."""
    return isinstance(stored, dict) and isinstance(stored.get("format"), int | float) and stored["format"] > FORMAT
