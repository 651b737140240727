from pathlib import Path

from spack_repo.builtin.build_systems.autotools import AutotoolsPackage

from spack.package import *


class Weft(AutotoolsPackage):
    """A communication library for MPI and OpenSHMEM, a drop-in for UCX 1.22."""

    # The checkout that holds this recipe.
    git = Path(__file__).resolve().parents[6].as_uri()

    license("BSD-3-Clause")

    version("main", branch="main")

    variant("verbs", default=True, description="InfiniBand and RoCE")
    variant("numa", default=True, description="Place shared memory near its reader")
    variant("heap", default=True, description="weft-run --shared-heap")
    variant("debug", default=False, description="Assertions and tracing")

    depends_on("c", type="build")
    for tool in ("autoconf", "automake", "libtool", "pkgconfig"):
        depends_on(tool, type="build")
    depends_on("rdma-core@28:", when="+verbs")
    depends_on("numactl", when="+numa")
    depends_on("jemalloc@5.3: libs=static", when="+heap")

    requires("platform=linux")

    def autoreconf(self, spec, prefix):
        Executable("./autogen.sh")()

    def configure_args(self):
        args = self.enable_or_disable("debug")
        for name, package in (("verbs", "rdma-core"), ("numa", "numactl")):
            if self.spec.satisfies(f"+{name}"):
                args.append(f"--with-{name}={self.spec[package].prefix}")
            else:
                args.append(f"--without-{name}")
        if self.spec.satisfies("+heap"):
            args.append(f"--with-jemalloc={self.spec['jemalloc'].prefix}")
        else:
            args.append("--without-jemalloc")
        return args
