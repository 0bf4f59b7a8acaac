// fid_av. Both types are tables.
#pragma once

#include "api/domain/domain.hpp"
#include "session/address_table.hpp"

namespace xfer {

struct AddressVector : fid_av, Used {
  using Fid = fid_av;

  explicit AddressVector(Domain& parent) : fid_av{}, domain(parent) {}

  Use<Domain> domain;
  AddressTable table;
};

int open_address_vector(fid_domain* domain, fi_av_attr* attributes, fid_av** result, void* context);

// Throws unless it is a sockaddr_in or sockaddr_in6.
Name check_name(const void* address, size_t length = sizeof(sockaddr_in6));

// Copies as much as fits, and sets `*length` to the whole size. Returns whether it all did.
bool copy_name_out(const Name& name, void* address, size_t* length);

}  // namespace xfer
