"""The monitor's pure step. `calibayes.shift` exports its public names."""
