"""The search of feature columns for the segments in which scores are the most miscalibrated."""
