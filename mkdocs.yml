site_name: ipmf
strict: true
hooks: [tools/site_files.py]
theme:
  name: readthedocs
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: source
            merge_init_into_class: true
            filters: ["!^_"]
nav:
  - README.md
  - docs/start.md
  - Guides:
      - docs/photos.md
      - docs/tables.md
      - docs/fields.md
      - docs/cells.md
      - docs/sampling.md
      - docs/tradeoff.md
      - docs/choosing.md
      - docs/core.md
      - examples/README.md
  - Method:
      - docs/method.md
      - docs/solvers.md
      - docs/claims.md
      - docs/convergence.md
      - docs/benchmarks.md
  - Reference:
      - docs/api.md
      - docs/reference.md
      - docs/cli.md
      - docs/settings.md
      - docs/data.md
      - docs/runs.md
      - checkpoints/README.md
  - CHANGELOG.md
  - docs/development.md
not_in_nav: checkpoints/*.md
