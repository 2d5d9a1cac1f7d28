site_name: jhough
site_dir: out/site
use_directory_urls: false # so that the site opens from disk
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 3
exclude_docs: |
  *.py
  !/examples/*.py
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
nav:
  - index.md
  - Recipes:
      - recipes/button.md
      - recipes/video.md
      - recipes/cells.md
      - recipes/photographs.md
      - recipes/optax.md
      - recipes/front-end.md
  - Guide:
      - matching.md
      - training.md
      - window-detector.md
      - learning.md
      - evaluation.md
      - jax.md
      - devices.md
      - coming-from.md
      - examples.md
  - Reference:
      - api.md
      - command-line.md
      - files.md
      - model-format.md
      - benchmarks.md
      - CHANGELOG.md
  - Methods and code:
      - method-matching.md
      - method-kernel.md
      - code.md
hooks: [docs/site_hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/api_names.py]
            filters: ["!^_", "^__call__$"]
            members_order: __all__
            show_root_heading: true
            show_source: false
            separate_signature: true
            show_signature_annotations: true
            merge_init_into_class: true
            line_length: 80
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              returns_multiple_items: false
              returns_named_value: false
