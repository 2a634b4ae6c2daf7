"""A worker's OpenTelemetry metrics. Start at `worker.py`."""
