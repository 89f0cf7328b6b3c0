"""Corrections of a fitted model for changed data.

`priors` corrects for a new mix of classes, and `repairs` holds the mixtures that a monitor serves.
The other modules implement `ShiftAware`: `statistics` compares a batch with clean rows, `training`
learns how much to soften probabilities, `response` chooses the correction for a batch, and
`hedging` limits the harm of that correction. `answers` replaces those four for confidences, and
`fitting` chooses between the two.
"""
