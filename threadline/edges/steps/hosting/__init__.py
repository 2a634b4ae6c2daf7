"""Running a hosted framework inside a step, with each of its calls recorded as a step of its own."""
