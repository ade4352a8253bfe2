"""A shell for agents that runs two programs and nothing else."""

from mendloop.config import HarnessConfig


class RestrictedShellTool:
    def __init__(self, config: HarnessConfig) -> None:
        self._config = config
