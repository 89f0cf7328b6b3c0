# The deep ensembles paper's comparison, with its MLP on Fashion-MNIST. outputs/comparison.html has
# all five side by side. With Debian's dataset-fashion-mnist, CALIBAYES_DATA=/usr/share/datasets.
# Every key is described in docs/params.md of the calibayes repository.

seed: 0
device: auto

datasets:
  single:                     # the first member of `ensemble`, which is trained once for both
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
    train: {mc_dropout: 0.1}  # one network, and `members` masks

train:
  architecture: mlp           # or vgg, or densenet121
  members: 5
  epsilon: 0.01               # of the pixels' range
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
  unfamiliar: mnist           # the paper has notMNIST's letters: name their folder, or an .npz file
