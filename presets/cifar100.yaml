# Train DenseNet-121 on CIFAR-100 to full accuracy. This needs a GPU.
# Every key is described in docs/params.md of the calibayes repository.

seed: 0
device: auto

datasets:
  cifar100:
    images: cifar100
    # path: /data/cifar100  # A local copy, used instead of $CALIBAYES_DATA/cifar100 or a download.

train:
  stem: 3x3
  epochs: 200
  batch_size: 128
  learning_rate: 0.1
  warm_up: 0.02
  weight_decay: 0.0005
  crop: 4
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
    hidden: [128]
    beta: [0.3, 1, 3, 10, 30]
    epochs: 1000
  renyi:
    method: decoupled
    hidden: [128]
    alpha: 0.5
    beta: [0.3, 1, 3, 10, 30]
    epochs: 1000

select_k:
  criterion: nll              # The thesis chooses K* by ece, which can make the NLL far worse.

evaluate:
  large_k: 20000

shift:                        # Also evaluate under seven image corruptions, at five severities.
  rows: 2000
