import pytest

from tests.controller.fakes import CachedProject


@pytest.fixture
def project():
    return CachedProject()
