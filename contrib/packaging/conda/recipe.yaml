# For rattler-build. The package has UCX's name and version, since that is what conda-forge's MPIs
# depend on. Its build string tells it apart: install "ucx=*=weft*".
context:
  weft_version: "0.1.0"

package:
  name: ucx
  version: "1.22.0"

source:
  path: ../../..

build:
  string: weft_${{ weft_version }}_h${{ hash }}
  script:
    - test -e configure || ./autogen.sh
    # The shared heap needs libjemalloc_pic.a, and conda-forge's jemalloc has no archive.
    - ./configure --prefix="$PREFIX" --with-verbs="$PREFIX" --with-numa="$PREFIX" --without-jemalloc
    - make -j"$CPU_COUNT" install
    - rm "$PREFIX"/lib/libuc?.la
    - install -D -m 644 "$RECIPE_DIR/activate.sh" "$PREFIX/etc/conda/activate.d/weft.sh"
    - install -D -m 644 "$RECIPE_DIR/deactivate.sh" "$PREFIX/etc/conda/deactivate.d/weft.sh"

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ stdlib('c') }}
    - autoconf
    - automake
    - libtool
    - make
    - pkg-config
  host:
    - libnuma
    - rdma-core
  run_exports:
    - ucx >=1.22.0,<1.23.0a0

tests:
  - script:
      - ucx_info -v | grep "Weft version"
      - UCX_TLS=posix,self ucx_perftest --local -t tag_bw -n 1000 --check

about:
  summary: Weft, a communication library that stands in for UCX 1.22
  license: BSD-3-Clause
  license_file: LICENSE
