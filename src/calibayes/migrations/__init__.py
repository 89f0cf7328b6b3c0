"""Conversion of files and pickles that earlier releases wrote. No other package knows of them."""
