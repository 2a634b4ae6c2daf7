"""What applications call: the worker plugin and the client."""
