"""`Model`: a fitted chain of steps with decision policies, which is saved and exported one way."""
