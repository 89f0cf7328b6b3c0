"""Internal modules for image data sets, image classifiers, their training, and corruptions."""
