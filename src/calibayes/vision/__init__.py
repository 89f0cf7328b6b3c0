"""Image data sets, DenseNet-121 and its training. Private."""
