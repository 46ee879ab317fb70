"""Every fault once on the real Label Studio. `python -m benchmarks.faults` plays many more schedules."""

import pytest

from tests.support.faults.catalogue import FAULTS
from tests.support.faults.schedule import Schedule
from tests.support.servers import create_redis_server

pytestmark = pytest.mark.studio


@pytest.mark.parametrize(("seed", "spans"), [(0, False), (1, False), (2, True)])
def test_project_state_is_consistent_after_every_fault(seed, spans, manager, crowd, expert, tmp_path):
    with create_redis_server(tmp_path) as store:
        Schedule(seed, manager, crowd, expert, spans).run_to_completion(list(FAULTS.values())[seed::3], store, tmp_path)
