site_name: Lindley
site_description: Bayesian design of experiments
strict: true
use_directory_urls: false  # the built manual opens from a folder, with no server
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from the network
validation:
  anchors: warn
nav:
  - index.md
  - sites.md
  - files.md
