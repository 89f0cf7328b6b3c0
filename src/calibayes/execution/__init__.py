"""Where and how work runs: devices, processes, clusters and the terminal. Private."""
