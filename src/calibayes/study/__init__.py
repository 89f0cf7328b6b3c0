"""Grids of calibrators: fitting them, choosing among them and scoring them. Private."""
