"""Where threadline meets the world: the store, models, Temporal and the trace backend."""
