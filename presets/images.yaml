# Fine-tune an ImageNet network on your own images.
# Every key is described in docs/params.md of the calibayes repository.

seed: 0
device: auto

datasets:
  mine:
    images: images            # A folder of <class>/ or {train,test}/<class>/ folders, or of Parquet.
    size: 224
    validation_share: 0.2

train:
  weights: timm/densenet121.tv_in1k  # These are downloaded once. Or name a file, or `random`.
  stem: 7x7
  optimizer: adamw
  epochs: 10
  batch_size: 32
  learning_rate: 0.0003
  warm_up: 0.05
  weight_decay: 0.01
  crop: 24
  flip: true                  # Set this to false if mirroring an image can change its class.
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
    beta: [0.3, 1, 3, 10, 30]
    epochs: 500
  renyi:
    method: decoupled
    hidden: [32]
    alpha: 0.5
    beta: [0.3, 1, 3, 10, 30]
    epochs: 500

select_k:
  criterion: nll              # The thesis chooses K* by ece, which can make the NLL far worse.

evaluate:
  large_k: 20000

shift:                        # Also evaluate under seven image corruptions, at five severities.
  rows: 2000
