site_name: hamflow
strict: true
validation:
  omitted_files: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 3
markdown_extensions:
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - concepts.md
  - installing.md
  - Shapes: [tutorial.md, surfaces.md, images.md, objects.md, partial.md, command.md, apply.md, files.md, tables.md, meshes.md, image-files.md, pictures.md, migrating.md]
  - Populations: [population.md, atlas.md, statistics.md, changes.md]
  - Flows: [shooting.md, systems.md, mechanics.md, kernels.md, solvers.md, study.md, fitting.md, saving.md]
  - Learning: [layers.md, limits.md, networks.md, learning.md, examples.md, papers.md]
  - Scale: [large.md, clusters.md, performance.md]
  - reference.md
