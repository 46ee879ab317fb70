"""The environment variables of feature extraction."""

from label_triage.features import DiskCache
from label_triage.features.environment import FeatureEnvironment


def test_empty_variables_select_the_defaults(monkeypatch):
    for name in "TEXT_MODEL", "IMAGE_MODEL", "ENCODER", "CACHE":
        monkeypatch.setenv(f"LABEL_TRIAGE_{name}", "")
    environment = FeatureEnvironment()
    assert (environment.text_model, environment.image_model) == ("intfloat/e5-small-v2", "facebook/dinov2-small")
    assert environment.encoder is None
    assert environment.cache_directory.is_absolute()


def test_cache_directory_expands_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("LABEL_TRIAGE_CACHE", "~/cache")
    assert DiskCache().path == tmp_path / "cache" / "features.sqlite"
