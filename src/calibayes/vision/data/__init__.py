"""Reading image data sets in any supported layout, and storing them as three splits."""
