# What ./dev fuzz needs: clang with libFuzzer, and the libraries of the parsers.
name: lockstep-fuzz
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=22.1.0
  - cmake>=3.22
  - compiler-rt=22.1.0
  - fmt
  - llvm-tools=22.1.0 # For llvm-symbolizer, which names the lines in a report.
  - ninja
  - nlohmann_json=3
  - zlib
