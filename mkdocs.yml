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
  - index.md
  - tutorial.md
  - How to:
      - data.md
      - starter.md
      - tables.md
      - skin.md
      - checks.md
      - stores.md
      - drivaerml.md
      - batches.md
      - model.md
      - adapters.md
      - scores.md
      - results.md
      - design.md
      - trust.md
      - extending.md
      - clusters.md
      - physicsnemo.md
  - Reference:
      - config.md
      - api.md
      - store.md
      - architecture.md
      - gpu.md
      - performance.md
