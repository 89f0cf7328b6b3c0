"""`AnchoredBNN` for two classes: an increasing curve from raw log-odds to calibrated log-odds.

`knots` reduces the rows to counts at a few scores, `priors` defines several priors over curves,
`posterior` fits a posterior under each prior, `training` averages the posteriors into one table,
and `prediction` interpolates that table. None of these modules needs torch.
"""
