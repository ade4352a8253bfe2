"""Model calls: one small protocol, LiteLLM behind it, and the retries and the ledger around it."""
