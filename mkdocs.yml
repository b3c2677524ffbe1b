site_name: fmrl-jax
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.snippets:
      check_paths: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            show_labels: false
            show_root_toc_entry: false
            show_source: false
            show_if_no_docstring: true
            show_signature_annotations: false
            filters: ["!^_"]
            extensions: ["tests/unpromised.py:HideHelpers"]
            docstring_options:
              warn_missing_types: false
nav:
  - index.md
  - tutorial.md
  - Use:
      - commands.md
      - data.md
      - tables.md
      - episodes.md
      - machines.md
      - tasks.md
      - which-model.md
      - pretraining.md
      - tracking.md
      - control.md
      - agents.md
      - forecasting.md
      - rewards.md
      - imitation.md
      - sweeps.md
  - Embed:
      - python.md
      - extending.md
      - examples.md
      - api.md
  - Understand:
      - method.md
      - language-models.md
      - results.md
      - papers.md
      - architecture.md
  - changelog.md
