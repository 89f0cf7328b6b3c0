"""Image data sets, networks, their training, and corruptions. Private."""
