// fid_av. Both types are tables.
#pragma once

#include "api/domain/address_journal.hpp"
#include "api/domain/domain.hpp"

namespace xfer {

struct AddressVector : fid_av, Used {
  using Fid = fid_av;

  AddressVector(Domain& parent, const fi_av_attr& attributes);

  // Takes in what others have changed in a named vector. It is without any lock.
  void catch_up() {
    if (!journal || !journal->has_news()) return;
    const Workers::LockAll all(domain->workers);
    journal->replay(table);
  }

  Use<Domain> domain;
  const bool is_read_only;
  AddressTable table;
  std::optional<AddressJournal> journal;  // if it has a name
};

int open_address_vector(fid_domain* domain, fi_av_attr* attributes, fid_av** result, void* context);

}  // namespace xfer
