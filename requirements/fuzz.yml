# The environment for ./dev fuzz: clang with libFuzzer, and the libraries that the parsers use.
name: lockstep-fuzz
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=22.1.0
  - cmake>=3.22
  - compiler-rt=22.1.0
  - fmt
  - libutf8proc
  - libzip
  - llvm-tools=22.1.0 # For llvm-symbolizer, which adds source lines to a report.
  - ninja
  - nlohmann_json=3
  - zlib
