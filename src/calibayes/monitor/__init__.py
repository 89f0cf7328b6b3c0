"""A monitor's files: the inbox that batches arrive in, and the ledger of its history. Private."""
