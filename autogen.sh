#!/bin/sh
# Generate ./configure. A release tarball has it already.
set -eu
cd "$(dirname "$0")"
mkdir -p build-aux/m4
exec autoreconf --install
