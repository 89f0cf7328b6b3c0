# Your own images, fine-tuned from ImageNet.
# Every key is described in docs/params.md of the calibayes repository.

seed: 0
device: auto

datasets:
  mine:
    images: images            # a folder: images/<class>/, images/{train,test}/<class>/, or Parquet
    size: 224
    validation_share: 0.2

train:
  weights: imagenet           # downloaded once; or a file, or random
  stem: 7x7
  epochs: 20
  batch_size: 32
  learning_rate: 0.01
  warm_up: 0.05
  weight_decay: 0.0001
  crop: 24
  flip: true                  # false if left and right matter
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
    beta: [0.3, 1, 3, 10, 30]
    epochs: 500
  renyi:
    method: decoupled
    hidden: [32]
    alpha: 0.5
    beta: [0.3, 1, 3, 10, 30]
    epochs: 500

select_k:
  criterion: nll              # the thesis uses ece, whose K* can ruin the NLL

evaluate:
  large_k: 20000

shift:                        # the test images under seven corruptions, at five severities
  rows: 2000
