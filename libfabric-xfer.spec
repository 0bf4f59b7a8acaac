# Build it from the tarball of "make dist": rpmbuild -tb xfer-VERSION.tar.gz

# The hot paths are flattened within their files, and GCC takes many minutes to do that across them.
%global _lto_cflags %{nil}

Name: libfabric-xfer
Version: 0.2.0
Release: 1%{?dist}
Summary: libfabric provider over RDMA verbs, shared memory and TCP
# rpm insists on this field. No licence has been chosen.
License: NOASSERTION
Source0: xfer-%{version}.tar.gz

BuildRequires: make, libfabric-devel >= 1.17, rdma-core-devel
%if 0%{?rhel} == 8
BuildRequires: gcc-toolset-12-gcc-c++, gcc-toolset-12-annobin-plugin-gcc
%else
BuildRequires: gcc-c++ >= 11, libstdc++-static
%endif

%description
xfer carries the tagged messages, RMA and atomics of MPI and other users of
libfabric. Choose it with FI_PROVIDER=xfer, and check a host with xfer-info.

%prep
%setup -q -n xfer-%{version}

%build
%if 0%{?rhel} == 8
. /opt/rh/gcc-toolset-12/enable
%endif
%configure --disable-tests --docdir=%{_docdir}/%{name}
%make_build

%install
%make_install

%files
%{_bindir}/xfer-info
%{_libdir}/libfabric/libxfer-fi.so
%{_includedir}/rdma/fi_ext_xfer.h
%{_mandir}/man1/xfer-info.1*
%{_mandir}/man7/fi_xfer.7*
%{_docdir}/%{name}
