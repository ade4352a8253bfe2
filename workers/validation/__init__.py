"""Validation: the trials that decide on rules, and the replays that feed them."""
