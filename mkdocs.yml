# The manual as a site: `uv run nox -s docs` builds it into site/, with Zensical.
site_name: loopbound
site_description: Hard bounds on an agent's model calls, tokens, time and spend.
use_directory_urls: false
extra_css: [site.css]

theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

validation:
  links:
    not_found: warn
    anchors: warn

markdown_extensions:
  - tables
  - toc:
      permalink: true
      toc_depth: 3
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [core, packages]
          options:
            filters: ["!^_", "!^model_(config|post_init|copy)$"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - tutorial.md
  - concepts.md
  - guarantees.md
  - Frameworks:
      - frameworks/langgraph.md
      - frameworks/openai-agents.md
      - frameworks/crewai.md
      - frameworks/autogen.md
      - frameworks/agent-framework.md
      - frameworks/pydantic-ai.md
  - How-to:
      - how-to/batch.md
      - how-to/service.md
      - how-to/limits.md
      - how-to/workers.md
      - how-to/notebooks.md
      - how-to/tests.md
      - run.md
  - Reference:
      - reference/install.md
      - reference/api.md
      - reference/runs.md
      - reference/holds.md
      - reference/endings.md
      - reference/loops.md
      - reference/tools.md
      - reference/budget-files.md
      - reference/providers.md
      - reference/other-requests.md
      - reference/stores.md
      - reference/command.md
      - reference/observing.md
      - reference/adapters.md
      - reference/frameworks.md
      - reference/middleware.md
      - reference/gateway.md
      - reference/testing.md
  - For contributors:
      - architecture.md
      - benchmarks.md
