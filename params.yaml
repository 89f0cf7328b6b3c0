# Every key is described in docs/params.md of the calibayes repository.

seed: 0
device: auto                  # Use CUDA if it is available, or else MPS, or else the CPU.

datasets:
  digits:
    images: digits            # This data set ships with scikit-learn.
    test_share: 0.55          # These shares leave only 96 images to train on, so that the
    validation_share: 0.88    # network overfits and makes enough errors for a verdict.
  # mine:                     # Or use your own scores and labels, as .csv, .parquet, .npz or .pt.
  #   scores:
  #     validation: scores/validation.npz
  #     test: scores/test.npz

train:                        # The default architecture is DenseNet-121.
  members: 1                  # More than one member makes an ensemble of networks.
  epochs: 6
  batch_size: 32
  learning_rate: 0.07

fit:                          # A list of values fits one calibrator for each value.
  anchored: {}                # This is the recommended calibrator. It needs no settings.
  temperature: {}
  vector: {}
  matrix: {}
  platt: {}
  histogram: {}
  isotonic: {}
  bbq: {}
  decoupled:
    hidden: [32]              # The hidden layers' widths. [[], [32], [32, 32]] is a grid of three.
    alpha: [1.0, 0.5]         # 1 means the KL divergence, and any other value a Renyi divergence.
    beta: [0.3, 1, 3]         # The best beta grows with the number of rows.
    epochs: 600               # The default is the thesis's 1,000 epochs (KL) or 2,000 (Renyi).
    fit_on: validation        # The split to fit on: validation, train, or [train, validation].

select_k:
  criterion: ece              # Choose the number of samples, K*, by ece as in the thesis, or by nll.

# decisions:                  # These decision rules are added to the selected calibrator.
#   coverage: 0.95            # Predict sets that contain the true class with this probability.
#   max_error: 0.02           # Accept only predictions whose error rate is at most this.

evaluate:
  large_k: 20000              # Results with this many samples are reported beside those with K*.

shift:                        # Evaluate on corrupted images. `shift: {}` uses all corruptions.
  corruptions: [noise, blur, rotation, contrast]
  rows: 200
  fit_rows: 100               # The rows that ShiftAware is fitted on, per corruption and severity.
  # unfamiliar: letters/      # A folder of images that belong to none of the classes.
