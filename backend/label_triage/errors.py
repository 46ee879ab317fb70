"""The base class of user-facing errors."""


class TriageError(Exception):
    """An error that the user can fix. The message states the subject, the cause and the fix, and contains no secret."""
