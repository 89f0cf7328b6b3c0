# Fine-tune an ImageNet network on Stanford Cars, on a GPU. You must supply a copy of the data.
# Every key is described in docs/params.md of the calibayes repository.

seed: 0
device: auto

datasets:
  cars:
    images: cars
    # path: /data/cars          # Your copy of the data. The default is $CALIBAYES_DATA/cars.
    size: 320                 # The images take 5 GB on disk, and as much again in DVC's cache.

train:
  weights: timm/densenet121.tv_in1k  # These are downloaded once. Or name a file, or `random`.
  stem: 7x7
  optimizer: adamw
  epochs: 30
  batch_size: 32
  learning_rate: 0.0003
  warm_up: 0.05
  weight_decay: 0.01
  crop: 32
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
