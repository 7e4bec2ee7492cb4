site_name: histoprog
strict: true
# Plain .html links, and no fonts from the web, so that the site opens from a folder, offline.
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette: {primary: teal}
extra: {generator: false}
extra_css: [manual.css]

hooks: [docs/reference/generate.py]
exclude_docs: |
  *.py
  __pycache__/
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
            show_signature_annotations: true
            members_order: source
markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.superfences

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - tutorial.md
  - How to:
      - how-to/samplesheet.md
      - how-to/endpoints.md
      - how-to/cohort.md
      - how-to/encoders.md
      - how-to/features.md
      - how-to/report.md
      - how-to/review.md
      - how-to/covariates.md
      - how-to/new-patients.md
      - how-to/regions.md
      - how-to/arrays.md
      - how-to/sections.md
      - how-to/cluster.md
      - how-to/resume.md
      - how-to/python.md
  - Reference:
      - reference/parameters.md
      - reference/commands.md
      - reference/arms.md
      - reference/encoders.md
      - reference/tables.md
      - reference/slides.md
      - reference/results.md
      - reference/stages.md
      - reference/python.md
      - glossary.md
  - Methods:
      - methods/qc.md
      - methods/patterns.md
      - methods/attention.md
      - methods/regions.md
      - methods/arrays.md
      - methods/evaluation.md
  - The project:
      - validation.md
      - performance.md
      - contributing.md
