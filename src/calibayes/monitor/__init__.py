"""The monitor, which watches a calibrator's predictions in production and repairs the calibrator.

The subpackage `step` holds the statistics, as a pure function. The other modules read the batches
in the inbox, record every check in an SQLite ledger, and write the served calibrator, the alerts
and the timeline. `driver.run_check` runs one check, for `calibayes watch` and for projects alike.
"""
