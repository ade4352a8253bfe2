"""Key names, connections, the journal with its commit script, and the embedded stores."""
