site_name: shaped
site_description: Tensors whose shapes live in their types
strict: true
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/

# The hook puts the manual's pages before these, in the order of the README's table.
nav:
  - API reference:
      - api/tensor.md
      - api/functions.md
      - shaped.linalg: api/linalg.md
      - shaped.fft: api/fft.md
      - shaped.distributions: api/distributions.md
      - shaped.nn: api/nn.md
      - shaped.optim: api/optim.md
      - shaped.data: api/data.md
      - shaped.io: api/io.md
      - shaped.export: api/export.md
      - shaped.distributed: api/distributed.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer]

markdown_extensions:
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
            docstring_style: null
            extensions: [docs/doctest_blocks.py]
            filters: ["!^_", "^__call__$"]
            line_length: 80
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
