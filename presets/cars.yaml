# Stanford Cars, fine-tuned from ImageNet, for a GPU. It cannot be downloaded: bring a copy.
# Every key is described in docs/params.md of the calibayes repository.

seed: 0
device: auto

datasets:
  cars:
    images: cars
    # path: /data/cars          # or $CALIBAYES_DATA/cars
    size: 320                 # 5 GB on disk, and as much in DVC's cache

train:
  weights: imagenet           # downloaded once; or a file, or random
  stem: 7x7
  epochs: 60
  batch_size: 32
  learning_rate: 0.01
  warm_up: 0.05
  weight_decay: 0.0001
  crop: 32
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
  criterion: nll              # the thesis uses ece, whose K* can ruin the NLL

evaluate:
  large_k: 20000

shift:                        # the test images under seven corruptions, at five severities
  rows: 2000
