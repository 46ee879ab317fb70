"""Feature extraction: task content as vectors."""

from label_triage.features.cache import Cache, DiskCache
from label_triage.features.extract import ProgressCallback
from label_triage.features.matrix import FeatureBlock, Features, extract_features, find_uncached_tasks, warm_cache

__all__ = [
    "Cache",
    "DiskCache",
    "FeatureBlock",
    "Features",
    "ProgressCallback",
    "extract_features",
    "find_uncached_tasks",
    "warm_cache",
]
