"""Dashboard authentication: one password, and signed sessions that last at most as long as the process."""

import hashlib
import hmac
import secrets
import threading
from collections import deque
from collections.abc import Callable

SESSION_SECONDS = 12 * 3600
THROTTLE_SECONDS = 60
MAX_FAILURES_PER_ADDRESS = 5  # failed logins per THROTTLE_SECONDS
MAX_TOTAL_FAILURES = 60  # failed logins per THROTTLE_SECONDS, over all addresses


class ThrottledError(Exception):
    """The limit on failed logins has been reached."""


class Sessions:
    """Issues, validates and revokes session cookies."""

    def __init__(self, password: str, clock: Callable[[], float]) -> None:
        if not password:
            raise ValueError("the dashboard needs a password")
        self._password = password
        self._clock = clock
        # Not derived from the password, or a leaked cookie would allow an offline brute-force attack on it.
        self._key = secrets.token_bytes(32)
        self._failures: deque[tuple[float, str]] = deque()
        self._revoked: set[str] = set()
        self._lock = threading.Lock()

    def create_session(self, password: str, address: str) -> str | None:
        """Return a session cookie, or None for a wrong `password`. If throttled, raise without comparing it."""
        now = self._clock()
        with self._lock:
            while self._failures and self._failures[0][0] <= now - THROTTLE_SECONDS:
                self._failures.popleft()
            failure_count = sum(source == address for _, source in self._failures)
            if failure_count >= MAX_FAILURES_PER_ADDRESS or len(self._failures) >= MAX_TOTAL_FAILURES:
                raise ThrottledError
            if not self._is_equal(password, self._password):
                self._failures.append((now, address))
                return None
        claim = f"{int(now) + SESSION_SECONDS}.{secrets.token_hex(8)}"
        return f"{claim}.{self._compute_signature(f'session {claim}')}"

    def is_valid(self, cookie: str) -> bool:
        """Return whether `cookie` is correctly signed, unexpired and not revoked."""
        claim, _, signature = cookie.rpartition(".")
        if not self._is_equal(signature, self._compute_signature(f"session {claim}")):
            return False
        return cookie not in self._revoked and self._is_unexpired(cookie)

    def revoke_session(self, cookie: str) -> None:
        """Invalidate `cookie`."""
        with self._lock:
            self._revoked = set(filter(self._is_unexpired, self._revoked)) | {cookie}

    def get_csrf_token(self, cookie: str) -> str:
        """Return the CSRF token of the session."""
        return self._compute_signature(f"form {cookie}")

    def is_valid_csrf_token(self, cookie: str, token: str) -> bool:
        """Return whether `token` is the CSRF token of the session."""
        return self._is_equal(token, self.get_csrf_token(cookie))

    def _is_unexpired(self, cookie: str) -> bool:
        return self._clock() < int(cookie.partition(".")[0])

    def _compute_signature(self, text: str) -> str:
        return hmac.new(self._key, text.encode(errors="surrogatepass"), hashlib.sha256).hexdigest()

    def _is_equal(self, actual: str, expected: str) -> bool:
        """Compare in a time independent of the content and length of `expected`."""
        return hmac.compare_digest(self._compute_signature(actual), self._compute_signature(expected))
