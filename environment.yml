# What building and running lockstep needs. ./dev installs it, with a CUDA build of PyTorch where there is a GPU.
name: lockstep
channels:
  - conda-forge
  - nodefaults
dependencies:
  - ccache
  - cli11=2
  - cmake>=3.22
  - fmt
  - gtest
  - gxx>=12,<17
  - hdf5
  - libutf8proc
  - libzip
  - ninja
  - nlohmann_json=3
  - openmpi=5
  - pip
  - python=3.12
  - pytorch=2.13.0=cpu*
  - xxhash
  - yaml-cpp
  - zlib
