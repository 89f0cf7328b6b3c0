"""`Model`: a fitted chain of calibration steps with decision policies, and its file formats."""
