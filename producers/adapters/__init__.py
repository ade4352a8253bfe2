"""Adapters turn a framework's runs into turns. Only an adapter's own module loads its framework."""

from mendloop.producers.adapters.adapter import Adapter, Granularity

__all__ = ["Adapter", "Granularity"]
