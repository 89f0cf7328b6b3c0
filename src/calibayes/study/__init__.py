"""Studies of many calibrators: fitting grids of them, selecting one, and measuring them all."""
