"""Preparing users' text for display."""

MAX_PREVIEW_LENGTH = 140  # characters


def sanitize_text(text: str, max_length: int = MAX_PREVIEW_LENGTH) -> str:
    """Return `text` as one line of valid Unicode, truncated to `max_length` characters."""
    text = " ".join(text.encode(errors="replace").decode().split())
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
