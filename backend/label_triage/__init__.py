"""Trustworthy labels from a crowd at the lowest cost, on free Label Studio."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from label_triage.replay.api import replay_votes

__all__ = ["replay_votes"]


def __getattr__(name: str) -> Any:
    """Import `replay_votes` lazily, because it loads the numerical libraries."""
    if name == "replay_votes":
        from label_triage.replay.api import replay_votes

        return replay_votes
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
