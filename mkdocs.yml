site_name: calibayes
use_directory_urls: false  # so that site/index.html works without a web server
exclude_docs: |
  hooks.py
  __pycache__/
hooks: [docs/hooks.py]

theme:
  name: material
  font: false  # The default fonts are loaded from a third-party server.
  features: [navigation.sections, navigation.indexes, content.code.copy]

nav:
  - Overview: index.md
  - Tutorials:
      - For engineers: tutorials/engineer.md
      - For researchers: tutorials/researcher.md
      - For operators: tutorials/operator.md
  - Calibrating scores:
      - commands.md
      - files.md
      - library.md
      - samples.md
      - features.md
      - decisions.md
      - multi-label.md
      - answers.md
      - transformers.md
      - forecasts.md
      - shift.md
      - monitor.md
  - Projects:
      - pipeline.md
      - runs.md
      - params.md
      - own-model.md
      - images.md
      - ensembles.md
      - study.md
  - API reference:
      - api/README.md
      - api/calibrators.md
      - api/forecasts.md
      - api/wrappers.md
      - api/evaluation.md
      - api/decisions.md
      - api/metrics.md
      - api/plots.md
      - api/monitor.md
      - api/ensembles.md
      - api/gvi.md
  - Methods:
      - methods/README.md
      - methods/calibrators.md
      - methods/selection.md
      - methods/metrics.md
      - methods/samples.md
      - methods/features.md
      - methods/decisions.md
      - methods/forecasts.md
      - methods/shift.md
      - methods/monitor.md
  - Benchmarks:
      - benchmarks/README.md
      - benchmarks/calibrators.md
      - benchmarks/decisions.md
      - benchmarks/verdicts.md
      - benchmarks/samples.md
      - benchmarks/features.md
      - benchmarks/answers.md
      - benchmarks/tokens.md
      - benchmarks/forecasts.md
      - benchmarks/default-project.md
      - benchmarks/thesis.md
      - benchmarks/runs.md
      - benchmarks/ensembles.md
      - benchmarks/shift.md
      - benchmarks/monitor.md
      - benchmarks/speed.md
      - benchmarks/data.md
  - About:
      - glossary.md
      - changelog.md
      - architecture.md

# With --strict, each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_", "!^(model_|holding)$"]  # Those two members are internal.
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
