"""Deep ensembles for tabular data. Import the estimators from `calibayes`.

The modules of this package are private. The method is from Lakshminarayanan, Pritzel and Blundell,
"Simple and Scalable Predictive Uncertainty Estimation using Deep Ensembles".
"""
