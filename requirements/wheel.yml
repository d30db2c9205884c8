# What ./dev wheel builds with on the conda route. The old compiler and C library keep the wheel portable.
name: lockstep-wheel
channels:
  - conda-forge
  - nodefaults
dependencies:
  - ccache
  - cli11=2
  - cmake>=3.22
  - fmt
  - gxx=12
  - hdf5=*=nompi*
  - libutf8proc
  - libzip
  - ninja
  - nlohmann_json=3
  - pip
  - python=3.12
  - sysroot_linux-64=2.28
  - xxhash
  - yaml-cpp=0.8
  - zlib
