"""The files that calibayes writes, and how it writes them atomically and without pickles."""
