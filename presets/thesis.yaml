# The whole study of Álvarez Balanya's thesis: three networks and 1,172 Bayesian fits. It is work
# for GPUs or a cluster. See docs/study.md and docs/params.md of the calibayes repository.

seed: 0
device: auto                  # Decoupled networks train on a GPU only with `cuda`.
compute:
  memory_mb: 1000             # The memory for each worker. On a GPU, use half of the GPU's memory.
  # scheduler: tcp://HOST:8786

datasets:
  cifar10:
    images: cifar10
  cifar100:
    images: cifar100
  cars:                       # Put your copy of the data in $CALIBAYES_DATA/cars, or set `path`.
    images: cars
    size: 320
    train:
      weights: imagenet
      stem: 7x7
      epochs: 60
      batch_size: 32
      learning_rate: 0.01
      warm_up: 0.05
      weight_decay: 0.0001
      crop: 32

train:
  stem: 3x3
  epochs: 200
  batch_size: 128
  learning_rate: 0.1
  warm_up: 0.02
  crop: 4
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

  # Section 5.2.1 and appendix A. To measure the variation between seeds, add `seed: [0, 1, 2]`.
  kl10:
    method: decoupled
    datasets: cifar10
    fit_on: [train, validation]
    hidden: [[], [32], [32, 32], [512, 512]]
    beta: [0, 0.1, 0.5, 1, 2, 10, 20, 40, 100, 200, 450, 1000, 2000, 4000, 8000, 10000, 20000,
           45000, 90000]
  kl:
    method: decoupled
    datasets: [cifar100, cars]
    fit_on: [train, validation]
    hidden: [[], [128], [128, 128], [512], [512, 512], [1024], [1024, 1024], [2048], [2048, 2048]]
    beta: [0, 0.1, 0.5, 1, 2, 10, 20, 40, 100, 200, 450, 1000, 2000, 4000, 8000, 10000, 20000,
           45000, 90000]

  # Section 5.2.2 and appendix B. Here alpha = 1 starts and trains as the other values do.
  renyi10:
    method: decoupled
    datasets: cifar10
    fit_on: [train, validation]
    hidden: [[], [32], [32, 32], [512, 512]]
    alpha: [0.1, 0.5, 1, 1.5, 2, 2.5]
    initial_log_variance: -10
    epochs: 2000
  renyi:
    method: decoupled
    datasets: [cifar100, cars]
    fit_on: [train, validation]
    hidden: [[], [128], [128, 128], [512], [512, 512], [1024], [1024, 1024], [2048], [2048, 2048]]
    alpha: [0.1, 0.5, 1, 1.5, 2, 2.5]
    initial_log_variance: -10
    epochs: 2000

  # Section 5.3 and appendix C: Rényi at the settings of table 5.6, whose KL fits are above.
  good10:
    method: decoupled
    datasets: cifar10
    fit_on: train
    hidden: [32]
    beta: [200, 450, 1000]
    alpha: [0.1, 0.5, 1, 1.5, 2, 2.5]
    initial_log_variance: -10
    epochs: 2000
  poor10:
    method: decoupled
    datasets: cifar10
    fit_on: train
    hidden: []
    beta: 1000
    alpha: [0.1, 0.5, 1, 1.5, 2, 2.5]
    initial_log_variance: -10
    epochs: 2000
  good100:
    method: decoupled
    datasets: cifar100
    fit_on: train
    hidden: [128]
    beta: [100, 200, 450]
    alpha: [0.1, 0.5, 1, 1.5, 2, 2.5]
    initial_log_variance: -10
    epochs: 2000
  poor100:
    method: decoupled
    datasets: cifar100
    fit_on: train
    hidden: [512]
    beta: 2000
    alpha: [0.1, 0.5, 1, 1.5, 2, 2.5]
    initial_log_variance: -10
    epochs: 2000
  good-cars:
    method: decoupled
    datasets: cars
    fit_on: train
    hidden: [512]
    beta: [10, 20, 40]
    alpha: [0.1, 0.5, 1, 1.5, 2, 2.5]
    initial_log_variance: -10
    epochs: 2000
  poor-cars:
    method: decoupled
    datasets: cars
    fit_on: train
    hidden: [2048]
    beta: 450
    alpha: [0.1, 0.5, 1, 1.5, 2, 2.5]
    initial_log_variance: -10
    epochs: 2000

select_k:
  criterion: ece
  winner: lowest              # Select the lowest holdout NLL, and do not refit that calibrator.

evaluate:
  large_k: 20000
