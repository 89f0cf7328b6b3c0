# Settings are in params.yaml. docs/pipeline.md in the calibayes repository explains the stages.

vars:
  - datasets: {}  # This default lets `check`, and not DVC's parser, report a misspelt key.

stages:
  # A stage of your own that writes the score files goes here, above `check`.

  check:
    desc: Validate params.yaml and the data; hash the library's code and the user's files.
    cmd: python3 -m stages check
    always_changed: true
    outs:
      - outputs/.fingerprints: {cache: false, persist: true}

  download:
    foreach: ${datasets}
    do:
      cmd: python3 -m stages download ${key}
      params:
        - seed
        - datasets.${key}
      deps:
        - stages/download.py
        - outputs/.fingerprints/code/download
        - outputs/.fingerprints/data/${key}
      outs:
        - outputs/${key}/data

  train:
    foreach: ${datasets}
    do:
      cmd: python3 -m stages train ${key}
      params: [seed, train]
      deps:
        - stages/train.py
        - outputs/.fingerprints/code/train
        - outputs/.fingerprints/recipe/${key}
        - outputs/${key}/data/train.npz
        - outputs/${key}/data/validation.npz
      outs:
        - outputs/${key}/network

  logits:
    foreach: ${datasets}
    do:
      cmd: python3 -m stages logits ${key}
      deps:
        - stages/logits.py
        - outputs/.fingerprints/code/logits
        - outputs/${key}/data
        - outputs/${key}/network
      outs:
        - outputs/${key}/logits

  fit:
    foreach: ${datasets}
    do:
      cmd: python3 -m stages fit ${key}
      params: [seed, fit]
      deps:
        - stages/fit.py
        - outputs/.fingerprints/code/fit
        - outputs/${key}/logits/train.npz
        - outputs/${key}/logits/validation.npz
      outs:
        - outputs/${key}/fitted

  select_k:
    foreach: ${datasets}
    do:
      cmd: python3 -m stages select_k ${key}
      params: [seed, select_k]
      deps:
        - stages/select_k.py
        - outputs/.fingerprints/code/select_k
        - outputs/${key}/logits/validation.npz
        - outputs/${key}/fitted
      outs:
        - outputs/${key}/calibrators

  evaluate:
    foreach: ${datasets}
    do:
      cmd: python3 -m stages evaluate ${key}
      params: [evaluate]
      deps:
        - stages/evaluate.py
        - outputs/.fingerprints/code/evaluate
        - outputs/${key}/logits/test.npz
        - outputs/${key}/calibrators
      outs:
        - outputs/${key}/evaluation
        - outputs/${key}/metrics

  corrupt:
    foreach: ${datasets}
    do:
      cmd: python3 -m stages corrupt ${key}
      params: [seed]
      deps:
        - stages/corrupt.py
        - outputs/.fingerprints/code/corrupt
        - outputs/.fingerprints/shift
        - outputs/${key}/data/validation.npz
        - outputs/${key}/data/test.npz
        - outputs/${key}/network
      outs:
        - outputs/${key}/corrupted

  shift:
    foreach: ${datasets}
    do:
      cmd: python3 -m stages shift ${key}
      deps:
        - stages/shift.py
        - outputs/.fingerprints/code/shift
        - outputs/${key}/logits
        - outputs/${key}/corrupted
        - outputs/${key}/calibrators
      outs:
        - outputs/${key}/shift

  report:
    foreach: ${datasets}
    do:
      cmd: python3 -m stages report ${key}
      deps:
        - stages/report.py
        - outputs/.fingerprints/code/report
        - outputs/${key}/evaluation
        - outputs/${key}/shift
        - outputs/${key}/network/summary.json
      outs:
        - outputs/${key}/report/results.csv
        - outputs/${key}/report/results.md
        - outputs/${key}/report/report.html
        - outputs/${key}/report/study
        - outputs/${key}/report/shift
      metrics:
        - outputs/_metrics/${key}.json
      plots:
        - outputs/${key}/report/figures
        - outputs/${key}/report/reliability.csv:
            x: confidence
            y: accuracy
            title: Reliability of the selected calibrator

  track:
    desc: Print the results, and log them to MLflow unless they are there already.
    cmd: python3 -m stages track
    always_changed: true
    deps:
      - outputs/_metrics
