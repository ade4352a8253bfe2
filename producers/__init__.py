"""The agent's side: turn capture, the publisher, `settle()` and log readers."""
