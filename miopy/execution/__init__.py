"""From a problem and its arrays to a launch: `Solution`, `execute` and the call cache."""
