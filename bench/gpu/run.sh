#!/usr/bin/env bash
# Installs lockstep from the wheels beside this script, with no network, and checks it. `--help` lists the options.
# PYTHON names the interpreter that has torch; by default python3. Its environment is not changed.
set -euo pipefail
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
PYTHONPATH=$here/source${PYTHONPATH:+:$PYTHONPATH} \
  exec "${PYTHON:-python3}" -B -c 'import sys; del sys.path[0]; from bench.gpu.main import main; sys.exit(main())' \
  --wheels "$here/wheels" "$@"
