"""Verdicts, tables, figures and HTML pages. These are returned, and callers write or print them."""
