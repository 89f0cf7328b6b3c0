"""The monitor in a project: its flows' work, and what it tells MLflow and Prefect.

`calibayes.shift` decides, and `calibayes.monitor` records. A check is one transaction of the
ledger. Whatever lies outside that, such as moving files and telling MLflow, follows the commit and
can be repeated.
"""
