site_name: bayesjax
theme: readthedocs
strict: true
use_directory_urls: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
exclude_docs: "*.py"
hooks: [docs/build.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: ["docs/build.py:FencedExamples"]
            docstring_style: null
            heading_level: 3
            show_if_no_docstring: true
            show_attribute_values: false
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Start:
      - guide.md
      - coming-from.md
  - Worked examples:
      - examples/aircraft.md
      - examples/firms.md
      - examples/weekends.md
      - examples/bandit.md
  - Fitting:
      - arrays.md
      - tables.md
      - formulas.md
      - command-line.md
      - models.md
      - multilevel.md
      - pooling.md
      - over-time.md
      - own-model.md
  - Results:
      - status.md
      - ranking.md
      - plots.md
      - saving.md
  - Routes:
      - routes.md
      - choosing-a-route.md
      - comparing.md
  - Speed:
      - first-calls.md
      - large-data.md
      - benchmarks.md
  - Reference:
      - api.md
      - extending.md
      - file-format.md
      - architecture.md
      - changelog.md
