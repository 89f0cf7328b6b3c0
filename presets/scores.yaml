# Calibrate a model that you already have. Each file holds its scores and the labels, as .csv,
# .parquet, .npz or .pt. Every key is described in docs/params.md of the calibayes repository.

seed: 0

datasets:
  mine:
    scores:
      # train: scores/train.npz   # only for `fit_on: train`
      validation: scores/validation.npz
      test: scores/test.npz

train: {}                         # no network is trained

fit:                              # a list makes a grid
  anchored: {}                    # the recommended calibrator, which needs no settings
  temperature: {}
  vector: {}
  matrix: {}
  platt: {}
  histogram: {}
  isotonic: {}
  bbq: {}
  decoupled:
    hidden: [32]
    alpha: [1.0, 0.5]             # 1 is the KL divergence, any other value Renyi's
    beta: [0.3, 1, 3, 10, 30]     # the best value grows with the number of rows
    epochs: 500
    fit_on: validation

select_k:
  criterion: nll                  # the thesis uses ece, whose K* can ruin the NLL

evaluate:
  large_k: 20000                  # reported beside K*
