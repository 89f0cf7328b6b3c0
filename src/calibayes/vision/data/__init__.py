"""Finding a data set's images in any layout, and writing them as three splits of one size."""
