#!/bin/bash
# Installs the Debian packages that are named, if any are.
set -euo pipefail
[ $# -gt 0 ] || exit 0

if ! command -v apt-get >/dev/null; then
  echo "Install what Debian calls: $*" >&2
  exit 1
fi
as_root=(env DEBIAN_FRONTEND=noninteractive)
[ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
echo "Installing $*"
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -qq --no-install-recommends "$@"
