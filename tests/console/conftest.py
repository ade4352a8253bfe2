from contextlib import ExitStack

import httpx
import pytest

from mendloop import HarnessConfig
from mendloop.console.server import serving


@pytest.fixture
def open_console():
    """Returns a client of a console on a free port of loopback."""
    with ExitStack() as stack:

        def open_console(**settings):
            config = HarnessConfig(**settings, console_port=0)
            address = stack.enter_context(serving(config, "on-call"))
            return stack.enter_context(
                httpx.Client(base_url=address, trust_env=False, verify=False)
            )

        yield open_console
