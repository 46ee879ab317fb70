"""Validation of the class names in `--target-recall` and `--target-precision`."""

from label_triage.errors import TriageError
from label_triage.questions.class_counts import get_class_names
from label_triage.questions.schema import LabelSchema
from label_triage.settings import CLASS_TARGET_FIELDS, Settings, find_matching_names, format_flag

MAX_LISTED_CLASSES = 30  # in an error message


def resolve_class_targets(settings: Settings, schema: LabelSchema) -> Settings:
    """Return `settings` with each target's class spelled as in `schema`, or raise TriageError if it has no such class.

    Of two targets that resolve to one class, the later applies.
    """
    changes = {
        field: {_resolve_class_name(field, name, schema): value for name, value in targets.items()}
        for field in CLASS_TARGET_FIELDS
        if (targets := getattr(settings, field))
    }
    return settings.with_changes(**changes) if changes else settings


def _resolve_class_name(field: str, name: str, schema: LabelSchema) -> str:
    class_names = get_class_names(schema)
    matches = find_matching_names(name, class_names)
    if len(matches) == 1:
        return matches[0]
    prefix = f"{format_flag(field)} names {name!r}"
    if matches:
        raise TriageError(f"{prefix}, which is ambiguous: use the letter case of {' or '.join(map(repr, matches))}.")
    if not class_names:
        raise TriageError(f"{prefix}, but no question has fixed choices or region labels. Use --target-accuracy.")
    listing = ", ".join(map(repr, class_names[:MAX_LISTED_CLASSES]))
    if len(class_names) > MAX_LISTED_CLASSES:
        listing += f" and {len(class_names) - MAX_LISTED_CLASSES:,} more"
    raise TriageError(f"{prefix}, which is not a class. The classes are {listing}.")
