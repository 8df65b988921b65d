site_name: ipmf
strict: true
hooks: [tools/site_hooks.py]
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight, toc.integrate]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
extra_css: [docs/site.css]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - toc: { permalink: true, toc_depth: 4 }
  - pymdownx.superfences
  - pymdownx.arithmatex: { generic: true }
plugins:
  - search:
      separator: '[\s\-,:()]+|\bipmf\.' # So a name is found with or without the package's.
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_object_full_path: true
            separate_signature: true
            docstring_section_style: list
            show_source: false
            show_bases: false
            members_order: source
            merge_init_into_class: true
            filters: ["!^_"]
nav:
  - Home: README.md
  - examples/README.md
  - Guides:
      - docs/photos.md
      - docs/steering.md
      - docs/sampling.md
      - docs/tables.md
      - docs/cells.md
      - docs/fields.md
      - docs/core.md
      - docs/convergence.md
  - Background:
      - docs/method.md
      - docs/benchmarks.md
  - Look up:
      - docs/reference.md
      - docs/runs.md
      - docs/settings.md
      - docs/metrics.md
      - docs/image-reference.md
      - docs/table-reference.md
      - checkpoints/README.md
      - CHANGELOG.md
      - docs/development.md
not_in_nav: checkpoints/*.md
