site_name: Lindley
site_description: Bayesian design of experiments
strict: true
use_directory_urls: false  # the built manual opens from a folder, with no server
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from the network
extra_css: [style.css]
validation:
  anchors: warn
nav:
  - Start:
      - index.md
      - tutorial.md
  - Stating a study:
      - study-file.md
      - criteria.md
      - questions.md
      - constraints.md
      - groups.md
      - ode.md
      - simulators.md
  - Using the result:
      - reports.md
      - next.md
      - adaptive.md
  - Sites and sensors:
      - sites.md
  - Reference:
      - commands.md
      - api.md
      - files.md
      - parallel.md
  - How it works:
      - methods.md
      - papers.md
      - estimator.md
      - accuracy.md
      - benchmarks.md
      - limits.md
      - architecture.md
