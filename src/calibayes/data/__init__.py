"""Validated rows, the tasks that give them meaning, and class names."""
