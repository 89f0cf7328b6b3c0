"""Deep ensembles. Import the estimators from `calibayes`; these modules are private.

Lakshminarayanan, Pritzel and Blundell, "Simple and Scalable Predictive Uncertainty Estimation using
Deep Ensembles".
"""
