"""One script for each stage of dvc.yaml, which passes params and paths to the library."""
