site_name: tritlab
site_dir: build/site
use_directory_urls: false  # so that the site also opens from disk
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
exclude_docs: |
  hooks.py
  __pycache__/
hooks: [docs/hooks.py]

theme:
  name: readthedocs
  highlightjs: false  # which would be fetched from elsewhere
  navigation_depth: 3
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            members_order: source
            filters: ["!^_", "!^extra_repr$"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            docstring_section_style: list

nav:
  - Home: index.md
  - Get started: [start/install.md, start/tutorial.md]
  - Compress and train:
      - guides/compress.md
      - guides/train.md
      - guides/frameworks.md
      - guides/recipes.md
      - guides/tasks.md
      - guides/search.md
      - guides/transformers.md
      - guides/language-models.md
  - Deploy:
      - Python: guides/python.md
      - C and C++: guides/c.md
      - Microcontrollers: guides/microcontroller.md
      - Web: guides/web.md
      - ONNX and FPGAs: guides/onnx.md
  - The thesis' tools: [thesis/analysis.md, thesis/bags.md, thesis/laps.md, thesis/theory.md, thesis/sections.md]
  - Reference:
      - reference/glossary.md
      - reference/models.md
      - reference/methods.md
      - reference/settings.md
      - reference/data.md
      - reference/commands.md
      - reference/api.md
      - reference/file-format.md
      - reference/limits.md
      - reference/releases.md
  - Measurements: [measurements/speed.md, measurements/accuracy.md, measurements/thesis.md]
  - Contributing: [contributing.md, architecture.md]
