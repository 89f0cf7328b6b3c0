# Train on CIFAR-10 in about an hour on two cores, with a cheaper first layer and few epochs.
# Every key is described in docs/params.md of the calibayes repository.

seed: 0
device: auto

datasets:
  cifar10:
    images: cifar10
    # path: /data/cifar10  # A local copy, used instead of $CALIBAYES_DATA/cifar10 or a download.

train:
  stem: 7x7                   # This stem takes a tenth of the work of 3x3, and is far less accurate.
  epochs: 12
  batch_size: 128
  learning_rate: 0.1
  weight_decay: 0.0005
  crop: 2
  flip: true

fit:
  anchored: {}
  temperature: {}
  vector: {}
  matrix: {}
  platt: {}
  histogram: {}
  isotonic: {}
  bbq: {}
  kl:
    method: decoupled
    hidden: [32]
    beta: [1, 3, 10, 30, 100, 300]
    epochs: 300
  renyi:
    method: decoupled
    hidden: [32]
    alpha: 0.5
    beta: [1, 3, 10, 30, 100, 300]
    epochs: 300

select_k:
  criterion: nll              # The thesis chooses K* by ece, which can make the NLL far worse.

evaluate:
  large_k: 20000

shift:                        # Also evaluate under seven image corruptions, at five severities.
  rows: 1000
