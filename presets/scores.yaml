# Calibrate a model that you already have. Each file holds its scores and the labels, as .csv,
# .parquet, .npz or .pt. Every key is described in docs/params.md of the calibayes repository.

seed: 0

datasets:
  mine:
    scores:
      # train: scores/train.npz   # This file is needed only for `fit_on: train`.
      validation: scores/validation.npz
      test: scores/test.npz
    # features: [region, age]     # Also try a correction by these columns of the files.

train: {}                         # No network is trained for score files.

fit:                              # A list of values fits one calibrator for each value.
  anchored: {}                    # This is the recommended calibrator. It needs no settings.
  temperature: {}
  vector: {}
  matrix: {}
  platt: {}
  histogram: {}
  isotonic: {}
  bbq: {}
  decoupled:
    hidden: [32]
    alpha: [1.0, 0.5]             # 1 means the KL divergence, and any other value a Renyi divergence.
    beta: [0.3, 1, 3, 10, 30]     # The best beta grows with the number of rows.
    epochs: 500
    fit_on: validation

select_k:
  criterion: nll                  # The thesis chooses K* by ece, which can make the NLL far worse.

evaluate:
  large_k: 20000                  # Results with this many samples are reported beside those with K*.
