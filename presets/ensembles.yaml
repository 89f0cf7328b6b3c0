# Repeat the comparison of the deep ensembles paper, with its MLP on Fashion-MNIST. The page
# outputs/comparison.html shows all five models side by side.
# To use Debian's package dataset-fashion-mnist, set CALIBAYES_DATA=/usr/share/datasets.
# Every key is described in docs/params.md of the calibayes repository.

seed: 0
device: auto

datasets:
  single:                     # This network is also the first of `ensemble`, and is trained once.
    images: fashion-mnist
    train: {members: 1}
  ensemble:
    images: fashion-mnist
  random-signs:
    images: fashion-mnist
    train: {adversarial: random}
  adversarial:
    images: fashion-mnist
    train: {adversarial: fgsm}
  mc-dropout:
    images: fashion-mnist
    train: {mc_dropout: 0.1}  # Train one network, and average it over `members` dropout masks.

train:
  architecture: mlp           # The other architectures are vgg and densenet121.
  members: 5
  epsilon: 0.01               # The adversarial step size, as a share of the pixels' range.
  epochs: 20
  batch_size: 100
  learning_rate: 0.05
  warm_up: 0.05
  weight_decay: 0.0001

fit:
  anchored: {}
  temperature: {}
  vector: {}
  matrix: {}
  platt: {}
  histogram: {}
  isotonic: {}
  bbq: {}
  decoupled:
    datasets: [single, ensemble]
    hidden: [32]
    alpha: [1.0, 0.5]
    beta: [1, 3, 10, 30]
    epochs: 300
    samples: 500

select_k:
  criterion: nll

evaluate:
  large_k: 1000

shift:
  unfamiliar: mnist           # The paper uses notMNIST. To use it, name its folder or .npz file.
