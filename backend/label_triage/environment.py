"""Configuration from environment variables."""

import hashlib
import hmac
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs
from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from label_triage.errors import TriageError
from label_triage.settings import DEFAULT_PORT

_PORT_FILE = "port"


class Environment(BaseSettings):
    """The configuration. Each field is read from LABEL_TRIAGE_<NAME>, unless it has a `validation_alias`."""

    model_config = SettingsConfigDict(env_prefix="LABEL_TRIAGE_", env_ignore_empty=True, frozen=True)

    studio_url: str = Field(default="http://localhost:8080", validation_alias="LABEL_STUDIO_URL")
    api_key: SecretStr = Field(validation_alias="LABEL_STUDIO_API_KEY")
    redis_url: SecretStr | None = Field(default=None, validation_alias="REDIS_URL")
    backend_url: str | None = None  # the URL at which Label Studio reaches this service
    public_studio_url: str | None = None  # the URL at which the manager's browser reaches Label Studio
    password: SecretStr | None = None  # the dashboard password
    media_hosts: str = ""  # comma-separated private hosts or networks that are allowed to serve task media
    state: Path = Field(default_factory=lambda: platformdirs.user_state_path("label-triage"))
    interval: float = Field(default=10, gt=0)  # seconds between timer ticks
    debounce: float = Field(default=10, ge=0)  # minimum seconds between two trainings of a project
    timeout: float = Field(default=120, gt=0)  # seconds to wait for one response from Label Studio or the LLM
    llm_url: str | None = None  # the base URL of an OpenAI-compatible API; if None, --llm sends nothing
    llm_api_key: SecretStr | None = None
    llm_token_price: float = Field(default=2e-5, ge=0, allow_inf_nan=False)  # votes; $1 a million at $0.05 a vote
    llm_token_cap: int = Field(default=10_000_000, ge=0, lt=2**63)  # for all projects and all time

    @property
    def url(self) -> str:
        """Label Studio's base URL, with no trailing slash."""
        return self.studio_url.strip().rstrip("/")

    @property
    def browser_url(self) -> str:
        """Label Studio's URL for browsers, with no trailing slash."""
        return (self.public_studio_url or self.url).rstrip("/")

    @property
    def site(self) -> str:
        """A short hash of `url`, which namespaces the cached state of each Label Studio instance."""
        return hashlib.sha256(self.url.encode()).hexdigest()[:10]

    @property
    def directory(self) -> Path:
        """The state directory of this Label Studio instance, created with mode 0700 if it is missing."""
        directory = self.state / self.site
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise TriageError(
                f"Cannot make {directory} ({error.strerror}): set LABEL_TRIAGE_STATE to another."
            ) from None
        return directory

    def save_port(self, port: int) -> None:
        """Record the `port` of `serve` for `local_backend_url`."""
        (self.directory / _PORT_FILE).write_text(str(port))

    @property
    def local_backend_url(self) -> str:
        """The loopback URL with the port that `serve` last used on this host, or DEFAULT_PORT."""
        port_file = self.directory / _PORT_FILE
        return f"http://127.0.0.1:{port_file.read_text() if port_file.exists() else DEFAULT_PORT}"

    def derive_secret(self, purpose: str) -> str:
        """Derive the secret for `purpose` from the API key, so that all processes share it without configuration."""
        return hmac.new(self.api_key.get_secret_value().strip().encode(), purpose.encode(), "sha256").hexdigest()[:32]

    @property
    def dashboard_password(self) -> str:
        """LABEL_TRIAGE_PASSWORD, or a password derived from the API key."""
        return self.password.get_secret_value() if self.password else self.derive_secret("dashboard")[:20]


def read_environment() -> Environment:
    """Parse the environment variables, or raise a TriageError that names the missing or invalid one."""
    try:
        environment = Environment()
    except ValidationError as error:
        first_error = error.errors()[0]
        if first_error["type"] == "missing":
            raise TriageError(
                "LABEL_STUDIO_API_KEY is not set: copy your token from Account & Settings in Label Studio."
            ) from None
        raise TriageError(f"LABEL_TRIAGE_{str(first_error['loc'][0]).upper()}: {first_error['msg'].lower()}.") from None
    check_url(environment.url, "LABEL_STUDIO_URL", "http://localhost:8080")
    key = environment.api_key.get_secret_value().strip()
    if not (key.isascii() and key.isprintable()):
        raise TriageError("LABEL_STUDIO_API_KEY holds characters that no token has: copy it again.")
    if environment.llm_url:
        check_url(environment.llm_url.strip(), "LABEL_TRIAGE_LLM_URL", "http://localhost:11434/v1")
    llm_key = environment.llm_api_key.get_secret_value().strip() if environment.llm_api_key else ""
    if not (llm_key.isascii() and llm_key.isprintable()):
        raise TriageError("LABEL_TRIAGE_LLM_API_KEY holds characters that no key has: copy it again.")
    return environment


def check_url(url: str, name: str, example: str) -> None:
    """Raise TriageError unless `url`, the value of the setting `name`, is an HTTP(S) URL without credentials.

    The message omits `url`, since it may contain a password.
    """
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username
    except ValueError:
        is_valid = False
    if not is_valid:
        raise TriageError(f"{name} must be a web address with no login in it, such as {example}.")
