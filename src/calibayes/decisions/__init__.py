"""From probabilities to decisions: prediction sets, auto-accept and costs.

`settings` is what a user asks for, and `rules` what a fit makes of it. The rules travel in a
calibrator's own state, so every file, registry and monitor that holds one holds them too.
"""
