"""Several labels a row: a rising curve for each, which borrows from all the others."""
