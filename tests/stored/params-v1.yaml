seed: 3
datasets:
  digits: {images: digits, validation_share: 0.3}
  mine:
    scores: {train: train.npz, validation: validation.npz, test: test.npz}
train: {epochs: 2, batch_size: 32, learning_rate: 1e-2, momentum: 0.8, weight_decay: 0}
fit:
  temperature: {fit_on: validation}
  wide:
    method: decoupled
    fit_on: train
    hidden: [[], [64, 64]]
    alpha: 0.5
    beta: [1, 450]
    epochs: 10
    batch_size: 50
    learning_rate: 0.02
    train_samples: 10
    samples: 100
    sampling: weights
    initial_log_variance: -6
select_k: {criterion: nll}
evaluate: {large_k: 500}
