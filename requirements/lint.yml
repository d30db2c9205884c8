# The linters on the conda route. Keep the versions equal to those in lint.txt.
name: lockstep-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - biome=2.4.10 # For the report's JavaScript and CSS. The apt route goes without.
  - clang-22=22.1.0 # For the compiler's built-in headers, which clang-tools lacks.
  - clang-tools=22.1.0
  - mypy=1.20.0
  - python=3.12
  - ruff=0.16.9
  - shellcheck=0.11.0
