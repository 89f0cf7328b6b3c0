# A part of the thesis's study that two cores do in about 25 minutes, from the scores of a CIFAR-10
# and a CIFAR-100 model. See docs/study.md and docs/params.md of the calibayes repository.

seed: 0
device: auto
compute: {}                   # or {scheduler: "tcp://HOST:8786"}, for a Dask cluster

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

train: {}                     # no network is trained

fit:
  anchored: {}
  temperature: {}
  vector: {}
  matrix: {}
  platt: {}
  histogram: {}
  isotonic: {}
  bbq: {}

  # On validation rows, for the thesis's 1,000 (KL) and 2,000 (Rényi) epochs.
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

  # On ten times the rows, for about as many steps as KL above.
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
  winner: lowest              # the lowest holdout NLL, with no refit

evaluate:
  large_k: 20000
