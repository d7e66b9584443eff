site_name: klcontrol
site_description: Exact ground truth for multi-agent KL control
site_dir: build/site
use_directory_urls: false # so that the built pages also open from the disk
exclude_docs: "*.py"
hooks: [docs/site/hooks.py]
watch: [README.md, inference, klcontrol, policy_gradient, comparisons]
extra_css: [site/style.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, toc.follow]

nav:
  - Overview: index.md
  - Solving: [model.md, game-files.md, monte-carlo.md, bounds.md, belief-propagation.md, factor-graphs.md]
  - Other problems: [own-problems.md, horizons.md, chance.md, blocks-world.md]
  - Grading and learning: [grading.md, floors.md, logs.md, environment.md, deep-rl.md, learners.md]
  - Experiments: [sweeps.md, command-line.md, thesis.md]
  - Reference:
      - api.md
      - reference/klcontrol.md
      - reference/policy_gradient.md
      - reference/comparisons.md
      - reference/inference.md
  - Project: [limits.md, benchmarks.md, architecture.md, changelog.md]

markdown_extensions:
  - admonition
  - pymdownx.arithmatex: { generic: true, tex_inline_wrap: ["", ""], tex_block_wrap: ["", ""] }
  - pymdownx.betterem: { smart_enable: all } # the star of p* opens no emphasis
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions:
              - griffe_inherited_docstrings
              - docs/site/public_names.py
              - docs/site/shared_parameters.py
            filters: ["!^_", "^__call__$", "!^lay_out$"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true
