"""Fitting and checking a model's decision policies: prediction sets, auto-accept and costs."""
