site_name: ipuflow
site_description: An open compiler, simulator and driver for the Graphcore IPU21

nav:
  - Start here:
      - tutorial.md
  - Run a model:
      - guides/pytorch.md
      - guides/onnx.md
      - guides/models.md
      - guides/sessions.md
  - Write your own:
      - guides/graphs.md
      - guides/cookbook.md
  - Find what is wrong or slow:
      - guides/errors.md
      - guides/bottleneck.md
      - guides/cache.md
  - Use cards:
      - guides/card.md
  - Reference:
      - reference/operators.md
      - reference/commands.md
      - reference/profiles.md
      - reference/kernels.md
      - reference/assembly.md
      - reference/tile-programs.md
      - reference/formats.md
      - performance.md
  - Inside ipuflow:
      - architecture.md
      - internals/planning.md
      - internals/attention.md
      - internals/convolution.md
      - internals/exchange.md
      - internals/rebuilds.md
      - internals/simulator.md
      - internals/hardware.md
