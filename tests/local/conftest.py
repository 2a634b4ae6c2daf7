"""The suite doesn't rely on the entry point, which a checkout has only once it is installed."""

from threadline.testing.pytest_plugin import threadline_model as threadline_model
