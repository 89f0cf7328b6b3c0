"""Image data sets, image classifiers, their training, and image corruptions. All are private."""
