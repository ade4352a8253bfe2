"""The evaluator, gate, repair and validator workers, and the runtime that they share."""
