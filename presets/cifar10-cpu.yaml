# Fine-tune an ImageNet DenseNet-121 on CIFAR-10, which takes about an hour on two cores, and
# repeat the CIFAR-10 study of Álvarez Balanya's thesis on it, which takes another 40 minutes.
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

  # On the validation split, the networks train for the thesis's 1,000 (KL) and 2,000 (Rényi) epochs.
  kl: &kl
    method: decoupled
    hidden: [32]
    seed: [0, 1, 2]
    beta: [0, 1, 10, 40, 200, 450, 1000, 4000, 20000, 90000]
  renyi: &renyi
    <<: *kl
    initial_log_variance: -10
    epochs: 2000
    alpha: 0.5
    beta: [1, 10, 40, 200, 1000]
  alphas:
    <<: *renyi
    alpha: [0.1, 1, 1.5, 2, 2.5]
    beta: 1

  # The train split has 11 times the rows, so a tenth of the epochs gives about as many steps.
  kl-train: {<<: *kl, fit_on: train, epochs: 100}
  renyi-train: {<<: *renyi, fit_on: train, epochs: 200}

select_k:
  criterion: ece              # The thesis chooses K* by the ECE, which can make the NLL far worse.

evaluate:
  large_k: 20000
