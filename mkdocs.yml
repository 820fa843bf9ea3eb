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
  - installing.md
  - concepts.md
  - Shooting and geometry:
      - A worked example: geometry/index.md
      - geometry/shooting.md
      - geometry/kernels.md
      - geometry/fitting.md
      - geometry/distances.md
      - geometry/transport.md
      - geometry/many-points.md
  - Networks and their limits:
      - A worked example: networks/index.md
      - networks/layers.md
      - networks/convergence-rates.md
      - networks/your-own-network.md
      - networks/any-block.md
      - networks/estimators.md
      - networks/heads.md
      - networks/theory-examples.md
      - networks/papers.md
  - Hamiltonian systems and integrators:
      - A worked example: systems/index.md
      - systems/hamiltonians.md
      - systems/mechanics.md
      - systems/solvers.md
      - systems/comparing-integrators.md
      - systems/your-own-method.md
      - systems/sensitivity.md
  - Shapes and images:
      - A worked example: shapes/index.md
      - shapes/surfaces.md
      - shapes/images.md
      - shapes/objects.md
      - shapes/partial-targets.md
      - shapes/trusting-a-fit.md
      - shapes/how-register-works.md
      - shapes/options.md
      - shapes/register-command.md
      - shapes/applying.md
      - shapes/population.md
      - shapes/whole-study.md
      - shapes/atlases.md
      - shapes/statistics.md
      - shapes/regression.md
      - shapes/from-deformetrica.md
      - shapes/file-formats.md
      - shapes/landmark-tables.md
      - shapes/mesh-files.md
      - shapes/image-files.md
      - shapes/tiff-jpeg-png.md
  - For all parts:
      - command.md
      - plotting.md
      - saved-files.md
      - performance.md
      - clusters.md
  - Reference:
      - reference/index.md
      - reference/shooting.md
      - reference/kernels.md
      - reference/fitting.md
      - reference/networks.md
      - reference/systems.md
      - reference/studies.md
      - reference/registration.md
      - reference/populations.md
      - reference/files.md
      - reference/plots.md
      - reference/errors.md
