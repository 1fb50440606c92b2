#!/bin/bash
# Installs an OpenCL driver for the CPU and AMD's compiler from Debian, if they are missing.
set -euo pipefail
missing=()
[ -e /etc/OpenCL/vendors/pocl.icd ] || missing+=(pocl-opencl-icd)
command -v hipcc >/dev/null || [ -e "${ROCM_PATH:-/opt/rocm}/bin/hipcc" ] || missing+=(hipcc)
[ ${#missing[@]} -gt 0 ] || exit 0

if ! command -v apt-get >/dev/null; then
  echo "Install what Debian calls: ${missing[*]}" >&2
  exit 1
fi
as_root=(env DEBIAN_FRONTEND=noninteractive)
[ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
echo "Installing ${missing[*]}"
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -qq --no-install-recommends "${missing[@]}"
