"""The application's programs. Keep this file free of imports: Temporal's sandbox loads it."""
