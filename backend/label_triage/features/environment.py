"""The environment variables of feature extraction. They are separate from `Environment`, which needs an API key."""

from pathlib import Path

from platformdirs import user_cache_path
from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict


class FeatureEnvironment(BaseSettings):
    """Each field is read from LABEL_TRIAGE_<NAME> on construction, unless it names its own variable.

    A model is a Hugging Face repository, a directory, or `none` to disable it.
    """

    model_config = SettingsConfigDict(env_prefix="LABEL_TRIAGE_", env_ignore_empty=True, frozen=True)

    text_model: str = "intfloat/e5-small-v2"  # its embeddings capture sentiment as well as topic
    image_model: str = "facebook/dinov2-small"
    encoder: str | None = None  # a custom encoder, as module:function
    cache_directory: Path = Field(
        default_factory=lambda: user_cache_path("label-triage"), validation_alias="LABEL_TRIAGE_CACHE"
    )
