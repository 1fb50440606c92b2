#!/bin/bash
# Installs qemu, CMake, pkg-config and the compilers from Debian, if they are missing.
set -euo pipefail
missing=()
command -v qemu-aarch64 >/dev/null || missing+=(qemu-user)
command -v cmake >/dev/null || missing+=(cmake)
command -v g++ >/dev/null || missing+=(g++)
command -v pkg-config >/dev/null || missing+=(pkg-config)
for pair in aarch64-linux-gnu:arm64 arm-linux-gnueabi:armel i686-linux-gnu:i386 x86_64-linux-gnu:amd64; do
  triple=${pair%:*}
  # A compiler that finds no such file gives its name back.
  [[ $("$triple-gcc" -print-file-name=libm.a 2>/dev/null) = /* ]] ||
    missing+=("gcc-${triple/_/-}" "libc6-dev-${pair#*:}-cross")
done
exec "$(dirname "$0")/install_packages.sh" "${missing[@]}"
