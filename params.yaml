# Every key is described in docs/params.md of the calibayes repository.

seed: 0
device: auto                  # CUDA, else MPS, else the CPU

datasets:
  digits:
    images: digits            # ships with scikit-learn
    validation_share: 0.4
  # mine:                     # or your own scores and labels: .csv, .parquet, .npz, .pt, ...
  #   scores:
  #     validation: scores/validation.npz
  #     test: scores/test.npz

train:                        # DenseNet-121
  members: 1                  # more make an ensemble
  epochs: 6
  batch_size: 64
  learning_rate: 0.05

fit:                          # a list makes a grid
  anchored: {}                # the recommended calibrator, which needs no settings
  temperature: {}
  vector: {}
  matrix: {}
  platt: {}
  histogram: {}
  isotonic: {}
  bbq: {}
  decoupled:
    hidden: [32]              # one network; [[], [32], [32, 32]] would be three
    alpha: [1.0, 0.5]         # 1 is the KL divergence, any other value Renyi's
    beta: [0.3, 1, 3, 10]     # the best value grows with the number of rows
    epochs: 600               # leave it out for the thesis's 1,000 (KL) and 2,000 (Renyi)
    fit_on: validation        # or train, or [train, validation]

select_k:
  criterion: ece              # as in the thesis, or nll

# decisions:                  # for the selected calibrator
#   coverage: 0.95            # prediction sets
#   max_error: 0.02           # accept rows with a proven error rate

evaluate:
  large_k: 20000              # reported beside K*

shift:                        # a light version; `shift: {}` takes all corruptions and more rows
  corruptions: [noise, blur, rotation, contrast]
  rows: 300
  fit_rows: 100               # for ShiftAware, under each corruption and severity
  # unfamiliar: letters/      # images of no known class
