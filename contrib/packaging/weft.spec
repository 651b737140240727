# Build with: rpmbuild -tb weft-VERSION.tar.gz. Add "--with check" to run the tests.
%bcond_with check

# For weft-run --shared-heap. It needs libjemalloc_pic.a, which not every jemalloc-devel has.
%bcond_with jemalloc

# The libraries and tools have UCX's names, so they stay out of every default search path, and other
# packages must not take them for UCX's.
%global weft /usr/lib/weft
%global __provides_exclude_from ^%{weft}/
%global __requires_exclude ^libuc[mpst]\\.so

# The libraries find each other by $ORIGIN, which this check would refuse.
%undefine __brp_check_rpaths

Name:           weft
Version:        0.1.0
Release:        1%{?dist}
Summary:        Communication library for MPI and OpenSHMEM, a drop-in for UCX
License:        BSD-3-Clause
Source0:        weft-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64

BuildRequires:  gcc gcc-c++ make pkgconfig numactl-devel
BuildRequires:  rdma-core-devel >= 28
%if %{with jemalloc}
BuildRequires:  jemalloc-devel >= 5.3
%endif
%if %{with check}
BuildRequires:  gtest-devel iproute nftables
%endif
Recommends:     libibverbs librdmacm

%description
Weft carries messages and remote memory access over shared memory, TCP and
RDMA verbs, with the API and ABI of UCX 1.22.

It lives in %{weft}, where a job finds it only through weft-run or
"module load weft", so the system's UCX is left as it is.

%prep
%setup -q

%build
%set_build_flags
./configure --prefix=%{weft} --with-verbs --with-numa --with%{!?with_jemalloc:out}-jemalloc
%make_build

%install
%make_install
rm %{buildroot}%{weft}/lib/*.la
mkdir -p %{buildroot}/usr/bin %{buildroot}%{_mandir}/man1 %{buildroot}%{_datadir}/modulefiles/weft
ln -s ../lib/weft/bin/weft-run %{buildroot}/usr/bin/
cp %{buildroot}%{weft}/share/man/man1/weft-run.1 %{buildroot}%{_mandir}/man1/
cp %{buildroot}%{weft}/share/modulefiles/weft/* %{buildroot}%{_datadir}/modulefiles/weft/

%check
%if %{with check}
%make_build check
%endif

%files
%license LICENSE
%doc README.md docs
%{weft}
/usr/bin/weft-run
%{_mandir}/man1/weft-run.1*
%{_datadir}/modulefiles/weft
