"""`AnchoredBNN` for two classes: a rising curve from the score's log-odds to calibrated log-odds.

`knots` counts the rows at a few scores, `priors` says which curves are plausible there, `posterior`
fits each prior, `training` averages them, and `prediction` reads the resulting table. None of it
needs torch.
"""
