site_name: ipuflow
site_description: An open compiler, simulator and driver for the Graphcore IPU21
strict: true
use_directory_urls: false  # so that the site can be read from a folder
exclude_docs: "*.py"

validation:
  omitted_files: warn
  anchors: warn

theme: readthedocs

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start here:
      - index.md
      - chip.md
      - tutorial.md
      - glossary.md
  - Run a model:
      - guides/pytorch.md
      - guides/onnx.md
      - guides/generate.md
      - guides/models.md
      - guides/quantize.md
      - guides/sessions.md
      - guides/training.md
  - Write your own:
      - guides/graphs.md
      - guides/numerics.md
      - guides/kernels.md
      - guides/cookbook.md
  - Find what is wrong or slow:
      - guides/errors.md
      - guides/profiles.md
      - guides/bottleneck.md
      - guides/cache.md
  - Use cards:
      - guides/card.md
      - guides/cards.md
  - Reference:
      - reference/api.md
      - reference/commands.md
      - reference/operators.md
      - reference/graphs.md
      - reference/pytorch.md
      - reference/onnx.md
      - reference/sessions.md
      - reference/check.md
      - reference/cache.md
      - reference/profiles.md
      - reference/report.md
      - reference/kernels.md
      - reference/assembly.md
      - reference/tile-programs.md
      - reference/debugging.md
      - reference/formats.md
      - performance.md
  - Inside ipuflow:
      - contributing.md
      - architecture.md
      - internals/planning.md
      - internals/packed.md
      - internals/attention.md
      - internals/convolution.md
      - internals/fp8.md
      - internals/training.md
      - internals/library.md
      - internals/kernels.md
      - internals/cards.md
      - internals/exchange.md
      - internals/errors.md
      - internals/rebuilds.md
      - internals/simulator.md
      - internals/hardware.md
