# A part of the thesis's study that two cores do in about 25 minutes, from the scores of a CIFAR-10
# and a CIFAR-100 model. See docs/study.md and docs/params.md of the calibayes repository.

seed: 0
device: auto
compute: {}                   # For a Dask cluster, use {scheduler: "tcp://HOST:8786"}.

datasets:
  cifar10:
    scores:
      train: scores/cifar10/train.npz
      validation: scores/cifar10/val.npz
      test: scores/cifar10/test.npz
  cifar100:
    scores:
      validation: scores/cifar100/val.npz
      test: scores/cifar100/test.npz

train: {}                     # No network is trained for score files.

fit:
  anchored: {}
  temperature: {}
  vector: {}
  matrix: {}
  platt: {}
  histogram: {}
  isotonic: {}
  bbq: {}

  # These fits use the validation rows, for the thesis's 1,000 (KL) and 2,000 (Rényi) epochs.
  validation10:
    method: decoupled
    datasets: cifar10
    hidden: [32]
    alpha: [1, 0.5]
    beta: [2, 10, 40, 100, 200, 450, 1000, 2000, 4000, 10000]
  validation100:
    method: decoupled
    datasets: cifar100
    hidden: []
    alpha: [1, 0.5]
    beta: [0.5, 2, 10, 40, 100, 450]

  # These fits use ten times as many rows, for about as many steps as the KL fits above.
  train10:
    method: decoupled
    datasets: cifar10
    fit_on: train
    hidden: [32]
    alpha: [1, 0.5]
    beta: [2, 10, 40, 100, 200, 450, 1000, 2000, 4000, 10000]
    epochs: 100

select_k:
  criterion: ece
  winner: lowest              # Select the lowest holdout NLL, and do not refit that calibrator.

evaluate:
  large_k: 20000
