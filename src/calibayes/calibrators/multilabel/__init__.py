"""`MultiLabel`: an increasing calibration curve for each label, pooled across all labels."""
