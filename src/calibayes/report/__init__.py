"""Verdicts, tables, figures and HTML pages, which are returned for the caller to write or print."""
