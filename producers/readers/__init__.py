"""Reads the traces that other tools record, as the turns that an agent would have published."""
