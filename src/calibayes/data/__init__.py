"""Validated rows of scores and labels, the types of classification problem, and class names."""
