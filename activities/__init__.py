"""The application's tools and steps: the code that does things."""
