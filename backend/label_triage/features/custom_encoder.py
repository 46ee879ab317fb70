"""A user-supplied encoder.

It is configured in the environment and never in a project's settings, because any member can edit those and the
encoder is executable code.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from label_triage.content import Medium
from label_triage.errors import TriageError
from label_triage.features.encoder import Part


@dataclass(frozen=True)
class CustomEncoder:
    """Wraps `function(medium, value or file bytes)`, which returns a vector, or None to use the built-in encoders."""

    name: str
    function: Callable[[Medium, Any], Any]

    def extract_parts(self, medium: Medium, source: Any) -> list[Part]:
        """Return the function's vector as one part, or no parts if it returns None."""
        try:
            vector = self.function(medium, source)
        except Exception as error:  # user code can raise any exception
            raise TriageError(f"The custom encoder {self.name} raised {type(error).__name__}.") from None
        return [] if vector is None else [("", "vector", vector)]


def load_custom_encoder(name: str) -> CustomEncoder:
    """Import the function `name`, given as `module:function`."""
    try:
        return CustomEncoder(name, pkgutil.resolve_name(name))
    except (AttributeError, ImportError, ValueError) as error:
        raise TriageError(
            f"Cannot import LABEL_TRIAGE_ENCODER={name!r}: {error}. "
            "Expected module:function, with the module installed or on PYTHONPATH."
        ) from None
