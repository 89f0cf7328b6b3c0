"""One script per stage of dvc.yaml: it names the params and paths, and calls the library."""
