site_name: bpexp
theme: readthedocs
hooks: [docs/site_hooks.py]
exclude_docs: site_hooks.py
not_in_nav: /file-*
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [toc]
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
            docstring_style: null
nav:
  - index.md
  - Guide:
      - tutorial.md
      - python.md
      - data.md
      - plugins.md
      - backprop.md
      - deep.md
      - checking.md
      - tuning.md
      - report.md
  - Gallery:
      - gallery.md
      - studies.md
      - papers.md
  - Reference:
      - config.md
      - api.md
      - metrics.md
      - tensorboard.md
      - sklearn.md
      - resume.md
      - format.md
      - engine.md
      - cluster.md
      - cuda.md
      - benchmark.md
      - design.md
