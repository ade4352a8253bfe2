"""Events, traces, rules and the arithmetic on them. No I/O, clock or randomness."""
