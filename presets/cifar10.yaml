# CIFAR-10 with the full recipe, for a GPU.
# Every key is described in docs/params.md of the calibayes repository.

seed: 0
device: auto

datasets:
  cifar10:
    images: cifar10
    # path: /data/cifar10         # or $CALIBAYES_DATA/cifar10; otherwise it is downloaded

train:
  stem: 3x3
  epochs: 200
  batch_size: 128
  learning_rate: 0.1
  warm_up: 0.02
  weight_decay: 0.0005
  crop: 4
  flip: true
  processes: 1                # one for each GPU; they share a batch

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
  criterion: nll              # the thesis uses ece, whose K* can ruin the NLL

evaluate:
  large_k: 20000

shift:                        # the test images under seven corruptions, at five severities
  rows: 2000
