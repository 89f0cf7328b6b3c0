# Fine-tune an ImageNet DenseNet-121 on CIFAR-10, in about an hour on two cores.
# Every key is described in docs/params.md of the calibayes repository.

seed: 0
device: auto

datasets:
  cifar10:
    images: cifar10
    # path: /data/cifar10  # A local copy, used instead of $CALIBAYES_DATA/cifar10 or a download.

train:
  weights: timm/densenet121.tv_in1k  # These weights are downloaded once from Hugging Face.
  input_size: 96              # The network enlarges the images, as ImageNet's weights expect.
  optimizer: adamw
  epochs: 2
  batch_size: 32
  learning_rate: 0.0003
  warm_up: 0.05
  weight_decay: 0.01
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
