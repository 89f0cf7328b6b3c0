"""Conversion of the files and pickles that earlier releases of calibayes wrote."""
