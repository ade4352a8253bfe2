"""Repair: from a notice to at most one candidate rule, by a template or by a model."""
