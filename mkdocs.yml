# `make docs` gathers the pages in build/docs, and Zensical builds them into site/.
site_name: threadline
docs_dir: build/docs
use_directory_urls: false # so that the site also opens from the disk

theme:
  font: false # a font would be fetched from Google
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            show_root_heading: true
            show_source: false
            separate_signature: true
            show_signature_annotations: true
            merge_init_into_class: true
            members_order: source
            heading_level: 3
            group_by_category: false
            signature_crossrefs: true
            line_length: 88
            filters: ["!^_", "!^(model_config|embedded|sender)$"]

nav:
  - index.md
  - install.md
  - Tutorial:
      - tutorial/1-first-agent.md
      - tutorial/2-approval.md
      - tutorial/3-kill.md
      - tutorial/4-trace.md
      - tutorial/5-deploy.md
      - tutorial/6-production.md
      - tutorial/no-key.md
  - Building:
      - concepts.md
      - agents.md
      - conversations.md
      - graphs.md
      - processes.md
      - temporal.md
      - batching.md
      - values.md
      - models.md
      - providers.md
      - mcp.md
      - memory.md
      - testing.md
  - Other frameworks:
      - hosting.md
      - langgraph.md
      - openai-agents.md
      - adk.md
      - importing.md
      - coming-from.md
  - Serving:
      - commands.md
      - web.md
      - http.md
      - ag-ui.md
      - labels.md
      - access.md
  - Operating:
      - operations.md
      - stores.md
      - tracing.md
      - backends.md
      - monitoring.md
      - diagnosis.md
  - API reference:
      - reference/index.md
      - reference/programs.md
      - reference/context.md
      - reference/models.md
      - reference/client.md
      - reference/types.md
      - reference/worker.md
      - reference/errors.md
      - reference/testing.md
      - reference/diagnosis.md
      - reference/web.md
      - reference/stores.md
      - reference/journal.md
  - The project:
      - architecture.md
      - format.md
      - benchmarks.md
      - faults.md
      - contributing.md
