#!/bin/bash
# Installs an OpenCL driver for the CPU, AMD's compiler and g++ from Debian, if they are missing.
set -euo pipefail
missing=()
[ -e /etc/OpenCL/vendors/pocl.icd ] || missing+=(pocl-opencl-icd)
command -v hipcc >/dev/null || [ -e "${ROCM_PATH:-/opt/rocm}/bin/hipcc" ] || missing+=(hipcc)
command -v g++ >/dev/null || missing+=(g++)
exec "$(dirname "$0")/install_packages.sh" "${missing[@]}"
