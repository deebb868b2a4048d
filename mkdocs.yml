site_name: domino_pipe
strict: true
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            members_order: source
nav:
  - Overview: index.md
  - tutorial.md
  - How-to guides:
      - Data:
          - data.md
          - starter.md
          - tables.md
          - curated.md
          - datasets.md
          - drivaerml.md
          - stores.md
          - buckets.md
          - cache.md
      - Models:
          - training.md
          - scores.md
          - results.md
          - wings.md
          - airfoils.md
          - design.md
          - adapters.md
          - extending.md
          - clusters.md
      - Your own loop:
          - transformer.md
          - batches.md
          - mesh.md
          - features.md
          - graphs.md
          - shards.md
          - physicsnemo.md
  - Explanation:
      - model.md
      - trust.md
      - uncertainty.md
      - splits.md
      - coupled.md
      - units.md
      - skin.md
      - sampling.md
      - performance.md
      - gpu.md
      - architecture.md
  - Reference:
      - config.md
      - formats.md
      - checks.md
      - keys.md
      - outputs.md
      - pages.md
      - store.md
      - api.md
