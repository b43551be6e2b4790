# `make docs` builds the manual as a site. The pages also read as they are, in the repository.
site_name: Thunderfield
site_description: Gymnasium environments for energy-aware control of GPU clusters
site_dir: build/docs
use_directory_urls: false
strict: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/source_pages.py]
exclude_docs: |
  /source_pages.py
  __pycache__/
not_in_nav: /repository/

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # These are GitHub's anchors, so that one link serves in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            docstring_section_style: list
            docstring_options: { warnings: false, returns_multiple_items: false }

nav:
  - Start here: index.md
  - Tutorials:
      - For researchers: tutorial.md
      - For operators: your-cluster.md
  - Environments:
      - environment.md
      - site.md
      - scheduler.md
  - Training and comparing:
      - sb3.md
      - controllers.md
      - comparing.md
      - leaderboard.md
      - own-idea.md
      - integrations.md
  - Modelling a cluster:
      - scenarios.md
      - scheduling.md
      - llms.md
      - formats.md
      - calibration.md
      - catalogues.md
  - Judging the figures:
      - results.md
      - scheduler-results.md
      - model.md
      - engines.md
      - validation.md
      - performance.md
  - Running real jobs:
      - live.md
      - runtime.md
  - Going further:
      - companions.md
      - pareto.md
  - Reference:
      - api.md
      - glossary.md
      - architecture.md
