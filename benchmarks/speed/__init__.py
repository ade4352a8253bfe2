"""The pipeline's speed and memory on a real Redis, beside bare redis-py with the same hops."""
