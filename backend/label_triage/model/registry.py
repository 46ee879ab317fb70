"""Selection and serialization of the aggregation models."""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from label_triage.features import Features
from label_triage.model.base import Arrays, CrowdModel, TrainedCrowdModel
from label_triage.model.categorical.fitting import fit_categorical_model
from label_triage.model.categorical.model import CategoricalModel
from label_triage.model.structured.model import StructuredModel, fit_structured_model
from label_triage.snapshot import Snapshot

KEY_PREFIX = "model."
TYPE_KEY = f"{KEY_PREFIX}type"
MODEL_TYPES: dict[str, type[TrainedCrowdModel]] = {"categorical": CategoricalModel, "structured": StructuredModel}


def fit_model(snapshot: Snapshot, features: Features | None) -> TrainedCrowdModel:
    """Fit the categorical model if `snapshot.form` has classes, and the structured model otherwise."""
    return (
        fit_categorical_model(snapshot, features)
        if snapshot.schema.classes
        else fit_structured_model(snapshot, features)
    )


def serialize_model(model: CrowdModel) -> Arrays:
    """Return the type name and the fields of a model from `fit_model`. Every key starts with KEY_PREFIX."""
    type_names: dict[type, str] = {model_type: name for name, model_type in MODEL_TYPES.items()}
    return {TYPE_KEY: np.array(type_names[type(model)])} | _flatten_fields(model, KEY_PREFIX)


def load_model(arrays: Arrays) -> TrainedCrowdModel:
    """Invert `serialize_model`, ignoring other keys. Raise KeyError for an unknown type name or a missing field."""
    model: TrainedCrowdModel = _restore_fields(MODEL_TYPES[str(arrays[TYPE_KEY])], arrays, KEY_PREFIX)
    return model


def _flatten_fields(instance: Any, prefix: str) -> Arrays:
    arrays: Arrays = {}
    for field in fields(instance):
        key, value = prefix + field.name, getattr(instance, field.name)
        arrays |= _flatten_fields(value, f"{key}.") if is_dataclass(value) else {key: np.asarray(value)}
    return arrays


def _restore_fields(dataclass_type: Any, arrays: Arrays, prefix: str) -> Any:
    values = {}
    for field in fields(dataclass_type):
        key = prefix + field.name
        if is_dataclass(field.type):
            values[field.name] = _restore_fields(field.type, arrays, f"{key}.")
        else:
            values[field.name] = arrays[key] if arrays[key].ndim else arrays[key].item()
    return dataclass_type(**values)
