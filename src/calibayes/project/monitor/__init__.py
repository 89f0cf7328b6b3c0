"""The monitor in a project: its inbox, its ledger, its champions, and what it tells others.

`calibayes.shift` decides. A check is one transaction of the ledger. Whatever lies outside that,
such as moving files and telling MLflow, follows the commit and can be repeated.
"""
