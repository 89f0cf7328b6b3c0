# Train DenseNet-121 on Fashion-MNIST. This needs a GPU.
# To use Debian's package dataset-fashion-mnist, set CALIBAYES_DATA=/usr/share/datasets.
# Every key is described in docs/params.md of the calibayes repository.

seed: 0
device: auto

datasets:
  fashion-mnist:
    images: fashion-mnist
    # path: /data/fashion-mnist  # A local copy, used instead of $CALIBAYES_DATA/fashion-mnist or a download.

train:
  stem: 3x3
  epochs: 40
  batch_size: 128
  learning_rate: 0.1
  warm_up: 0.02
  weight_decay: 0.0005
  crop: 2
  flip: true
  processes: 1                # Use one process for each GPU. Each batch is split among them.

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
    epochs: 1000
  renyi:
    method: decoupled
    hidden: [32]
    alpha: 0.5
    beta: [1, 3, 10, 30, 100, 300]
    epochs: 1000

select_k:
  criterion: nll              # The thesis chooses K* by ece, which can make the NLL far worse.

evaluate:
  large_k: 20000

shift:                        # Also evaluate under seven image corruptions, at five severities.
  rows: 2000
