"""Figures. Each function draws plain numbers on a matplotlib axis. Private."""
