"""Fitting and checking the policies of a model: prediction sets, auto-accept and costs."""
