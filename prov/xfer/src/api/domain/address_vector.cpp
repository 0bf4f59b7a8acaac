#include "api/domain/address_vector.hpp"

#include <cstdio>

#include "api/address.hpp"
#include "api/info/resolve.hpp"
#include "memory/accessible.hpp"

namespace xfer {

AddressVector::AddressVector(Domain& parent, const fi_av_attr& attributes)
    : fid_av{}, domain(parent), is_read_only((attributes.flags & FI_READ) != 0), table(attributes.rx_ctx_bits) {
  if (attributes.name != nullptr) journal.emplace(attributes.name, !is_read_only, parent.settings.patience());
}

namespace {

constexpr int kMostContextBits = 32;

AddressVector& vector_of(fid_av* handle) { return static_cast<AddressVector&>(*handle); }

// Changes a vector, with all the locks that this takes.
class Editor {
 public:
  explicit Editor(AddressVector& vector) : table_(vector.table), journal_(vector.journal) {
    require(!vector.is_read_only, FI_EACCES, "the address vector was opened with FI_READ");
    if (journal_) writing_.emplace(*journal_);  // first, since that may wait for another process
    all_.emplace(vector.domain->workers);
    if (journal_) journal_->replay(table_);
  }

  fi_addr_t insert(const Name& name) {
    if (!journal_) return table_.insert(name);
    journal_->record_insert(name);
    return journal_->replay(table_);
  }

  bool remove(fi_addr_t address) {
    if (!journal_) return table_.remove(address);
    if (table_.context_of(address) != 0 || !table_.name_of(address)) return false;
    journal_->record_removal(address);
    journal_->replay(table_);
    return true;
  }

 private:
  AddressTable& table_;
  std::optional<AddressJournal>& journal_;
  std::optional<AddressJournal::Writing> writing_;
  std::optional<Workers::LockAll> all_;
};

// A name that is not complete fails by itself.
int insert_names(AddressVector& vector, std::span<const Name> names, fi_addr_t* results, uint64_t flags,
                 void* context) {
  require((flags & ~(FI_MORE | FI_SYNC_ERR)) == 0, FI_EBADFLAGS, "fi_av_insert: unsupported flags");
  int* errors = (flags & FI_SYNC_ERR) != 0 ? static_cast<int*>(context) : nullptr;
  Editor editor(vector);
  int inserted = 0;
  for (size_t index = 0; index < names.size(); ++index) {
    const bool usable = names[index].is_complete();
    if (!usable) XFER_WARN(FI_LOG_AV, "address %zu is not an IP address and a port", index);
    const fi_addr_t address = usable ? editor.insert(names[index]) : FI_ADDR_NOTAVAIL;
    if (results != nullptr) results[index] = address;
    if (errors != nullptr) errors[index] = usable ? 0 : FI_EADDRNOTAVAIL;
    inserted += usable ? 1 : 0;
  }
  return inserted;
}

void read_sockaddrs(const std::byte* next, size_t usual_size, std::span<Name> names) {
  for (Name& name : names) {
    const std::optional<Name> read = Name::from_sockaddr(next);
    name = read.value_or(Name{});
    next += read ? read->sockaddr_size() : usual_size;
  }
}

// The manual page asks for an array of pointers, but fabtests and the shm provider put the texts one after another.
void read_texts(const char* next, std::span<Name> names) {
  if (next == nullptr || names.empty()) return;
  const bool is_packed = is_address_text(next);
  for (Name& name : names) {
    while (is_packed && *next == '\0') ++next;
    const char* text = is_packed ? next : load<const char*>(next);
    const bool is_there = is_packed || (text != nullptr && is_accessible(const_cast<char*>(text), 1, false));
    if (is_there && is_address_text(text)) name = read_address(text).value_or(Name{});
    next += is_packed ? std::strlen(next) : sizeof text;
  }
}

int insert(fid_av* handle, const void* addresses, size_t count, fi_addr_t* results, uint64_t flags, void* context) {
  return guarded([&] {
    require((addresses != nullptr || count == 0) && count <= INT32_MAX, FI_EINVAL,
            "fi_av_insert: no addresses, or too many");
    AddressVector& vector = vector_of(handle);
    std::vector<Name> names(count);
    if (vector.domain->address_format == FI_ADDR_STR) {
      read_texts(static_cast<const char*>(addresses), names);
    } else {
      read_sockaddrs(static_cast<const std::byte*>(addresses), vector.domain->source.value_or(Name{}).sockaddr_size(),
                     names);
    }
    return insert_names(vector, names, results, flags, context);
  });
}

// The first name of the domain's IP version, or else an incomplete one.
Name look_up_host(const AddressVector& vector, const char* node, const char* service) {
  const std::optional<Name>& source = vector.domain->source;
  try {
    for (const Name& name : resolve_names(node, service, 0)) {
      if (!source || name.ip_version == source->ip_version) return name;
    }
    XFER_WARN(FI_LOG_AV, "fi_av_insertsvc: %s has no address of the domain's IP version",
              quoted(text_of(node)).c_str());
  } catch (const Error& cause) {
    XFER_WARN(FI_LOG_AV, "fi_av_insertsvc: %s", cause.what());
  }
  return {};
}

int insert_service(fid_av* handle, const char* node, const char* service, fi_addr_t* result, uint64_t flags,
                   void* context) {
  return guarded([&] {
    require(node != nullptr || service != nullptr, FI_EINVAL, "fi_av_insertsvc: it needs a node or a service");
    const Name name = look_up_host(vector_of(handle), node, service);
    return insert_names(vector_of(handle), {&name, 1}, result, flags, context);
  });
}

int remove(fid_av* handle, fi_addr_t* addresses, size_t count, uint64_t flags) {
  return guarded([&] {
    require(flags == 0, FI_EBADFLAGS, "fi_av_remove: unsupported flags");
    require(addresses != nullptr || count == 0, FI_EINVAL, "fi_av_remove: no addresses");
    Editor editor(vector_of(handle));
    bool known = true;
    for (const fi_addr_t address : std::span(addresses, count)) known &= editor.remove(address);
    require(known, FI_EINVAL, "fi_av_remove: an address is not in the vector");
    return 0;
  });
}

int look_up(fid_av* handle, fi_addr_t address, void* result, size_t* length) {
  return guarded([&] {
    AddressVector& vector = vector_of(handle);
    vector.catch_up();
    const Workers::LockAll all(vector.domain->workers);
    const std::optional<Name> name = vector.table.name_of(vector.table.index_of(address));
    require(name.has_value(), FI_EINVAL, "fi_av_lookup: the address is not in the vector");
    GivenAddress(*name, vector.domain->address_format).copy_to(result, length);
    return 0;
  });
}

const char* to_text(fid_av* /*handle*/, const void* address, char* buffer, size_t* length) {
  const int error = guarded([&] {
    const auto name = read_address(address);
    require(name && length != nullptr, FI_EINVAL, "fi_av_straddr: not an IP address");
    const std::string text = address_text(*name);
    if (buffer != nullptr) std::snprintf(buffer, *length, "%s", text.c_str());
    *length = text.size() + 1;
    return 0;
  });
  return error == 0 ? buffer : nullptr;
}

fi_ops base_ops = object_ops<AddressVector>();

fi_ops_av* vector_ops() {
  // By name, since later headers have more entries.
  static fi_ops_av ops = [] {
    fi_ops_av table{};
    table.size = sizeof table;
    table.insert = insert;
    table.insertsvc = insert_service;
    table.insertsym = kUnsupported;
    table.remove = remove;
    table.lookup = look_up;
    table.straddr = to_text;
    return table;
  }();
  return &ops;
}

}  // namespace

int open_address_vector(fid_domain* domain, fi_av_attr* attributes, fid_av** result, void* context) {
  return guarded([&] {
    require(attributes != nullptr && result != nullptr, FI_EINVAL, "fi_av_open: a null argument");
    require(load<unsigned>(&attributes->type) <= FI_AV_TABLE, FI_EINVAL, "fi_av_open: an unknown type");
    require((attributes->flags & ~(FI_SYMMETRIC | FI_READ)) == 0, FI_ENOSYS,
            "fi_av_open: the only flags are FI_SYMMETRIC and FI_READ; no vector is asynchronous");
    require((attributes->flags & FI_READ) == 0 || attributes->name != nullptr, FI_EINVAL,
            "fi_av_open: FI_READ needs a name");
    require(attributes->rx_ctx_bits >= 0 && attributes->rx_ctx_bits <= kMostContextBits, FI_EINVAL,
            "fi_av_open: rx_ctx_bits is from 0 to 32");
    auto* vector = new AddressVector(static_cast<Domain&>(*domain), *attributes);
    if (vector->journal) attributes->map_addr = vector->journal->map();
    *(*result = vector) = {{FI_CLASS_AV, context, &base_ops}, vector_ops()};
    if (attributes->type == FI_AV_UNSPEC) attributes->type = FI_AV_TABLE;
    return 0;
  });
}

}  // namespace xfer
