site_name: evalkit
theme:
  name: readthedocs
  highlightjs: false
use_directory_urls: false
validation:
  omitted_files: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_", "!^(moves|detail|fields|judged|alpha_for|scores_named|scorer_named)$"]
            heading_level: 2
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false

nav:
  - Start: [index.md, first-evaluation.md, concepts.md]
  - Run: [datasets.md, running.md, http-apps.md, prompts.md, traces.md, versions.md, secrets.md, scaling.md]
  - Score: [scorers.md, judges.md]
  - Compare: [comparing.md, charts-and-reports.md, statistics.md, importing-and-exporting.md]
  - Release: [gates.md, evaluations.md, suites.md, scheduled-reports.md]
  - Automate: [optimizing.md, mcp.md]
  - API reference:
      - reference/workspace.md
      - reference/results.md
      - reference/apps.md
      - reference/scorers.md
      - reference/definitions.md
      - reference/tracing.md
      - reference/errors.md
  - More: [cli.md, storage.md, benchmarks.md, architecture.md]
