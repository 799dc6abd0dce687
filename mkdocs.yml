site_name: Dragonfly
site_description: A visual reinforcement-learning task with an exact answer key

# The hook makes index.md from the README, changelog.md, and api/NAME.md for the module NAME.
nav:
  - Start here:
      - Overview: index.md
      - tutorial.md
      - tutorial-values.md
      - tutorial-encoder.md
      - results.md
  - The benchmark:
      - game.md
      - live.md
      - suite.md
      - answer-key.md
      - encoders.md
      - ecosystem.md
      - jax.md
  - The paper:
      - environment.md
      - agents.md
      - representations.md
      - beyond.md
      - paper.md
  - Your own footage:
      - footage.md
      - datasets.md
  - Reference:
      - builtin-tasks.md
      - benchmark.md
      - performance.md
      - architecture.md
      - development.md
      - changelog.md
  - API:
      - api/dragonfly_env.md
      - api/dragonfly_env.envs.md
      - api/dragonfly_env.wrappers.md
      - api/dragonfly_env.vector.md
      - api/dragonfly_env.jax.md
      - api/dragonfly_env.footage.md
      - api/dragonfly_env.codes.md
      - api/dragonfly_env.codes.motion.md
      - api/dragonfly_env.codes.statistics.md
      - api/dragonfly_env.features.md
      - api/dragonfly_env.models.md
      - api/agents.md
      - api/agents.bench.md
      - api/agents.probe.md
      - api/agents.sb3.md

hooks: [docs/site_hooks.py]
exclude_docs: |
  site_hooks.py
  __pycache__/
not_in_nav: files/
watch: [README.md, agents, dragonfly_env]
use_directory_urls: false # So that the built pages also open without a server.

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The pages load nothing from other sites.
  # With a page's contents in the left column, its tables have the rest of the width.
  features: [content.code.copy, navigation.footer, navigation.sections, toc.integrate]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }

extra_css: [tables.css]
extra_javascript: [search.js]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as on GitHub, so that one link serves both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search:
      separator: '\s+|(?<!--[\w-]*)(?<=\w)-+' # A hyphen splits words, but not a flag such as --train-on.
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            # Signatures give the types, so the docstrings don't repeat them.
            docstring_options: { warn_missing_types: false, returns_multiple_items: false }
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            heading_level: 1
            line_length: 80
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_toc: true
