import pytest


@pytest.fixture
def fleet(on_redis, open_harness):
    """A harness with workers, on a server that the commands can reach too."""
    return open_harness(**on_redis, run_workers=True)
