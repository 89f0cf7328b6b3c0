"""What each stage does, from paths to paths. A module each, so that each is hashed alone."""
