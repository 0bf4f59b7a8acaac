#include "api/domain/address_vector.hpp"

#include <cstdio>

#include "api/info/resolve.hpp"

namespace xfer {

Name check_name(const void* address, size_t length) {
  const auto name = Name::from_sockaddr(address, length);
  require(name.has_value(), FI_EINVAL, "the address is not a sockaddr_in or sockaddr_in6");
  return *name;
}

bool copy_name_out(const Name& name, void* address, size_t* length) {
  require(length != nullptr, FI_EINVAL, "the length of an address buffer is a null pointer");
  const SocketAddress whole = name.to_sockaddr();
  const size_t room = address != nullptr ? *length : 0;
  *length = name.sockaddr_size();
  if (room != 0) std::memcpy(address, &whole, std::min(room, *length));
  return room >= *length;
}

namespace {

AddressVector& vector_of(fid_av* handle) { return static_cast<AddressVector&>(*handle); }

// A name that is not complete fails by itself.
int insert_names(AddressVector& vector, std::span<const Name> names, fi_addr_t* results, uint64_t flags,
                 void* context) {
  require((flags & ~(FI_MORE | FI_SYNC_ERR)) == 0, FI_EBADFLAGS, "fi_av_insert: unsupported flags");
  int* errors = (flags & FI_SYNC_ERR) != 0 ? static_cast<int*>(context) : nullptr;
  const Workers::LockAll all(vector.domain->workers);
  int inserted = 0;
  for (size_t index = 0; index < names.size(); ++index) {
    const bool usable = names[index].is_complete();
    if (!usable) XFER_WARN(FI_LOG_AV, "address %zu is not an IP address and a port", index);
    const fi_addr_t address = usable ? vector.table.insert(names[index]) : FI_ADDR_NOTAVAIL;
    if (results != nullptr) results[index] = address;
    if (errors != nullptr) errors[index] = usable ? 0 : FI_EADDRNOTAVAIL;
    inserted += usable ? 1 : 0;
  }
  return inserted;
}

int insert(fid_av* handle, const void* addresses, size_t count, fi_addr_t* results, uint64_t flags, void* context) {
  return guarded([&] {
    require((addresses != nullptr || count == 0) && count <= INT32_MAX, FI_EINVAL,
            "fi_av_insert: no addresses, or too many");
    AddressVector& vector = vector_of(handle);
    const size_t usual_size = vector.domain->source.value_or(Name{}).sockaddr_size();
    const auto* next = static_cast<const std::byte*>(addresses);
    std::vector<Name> names(count);
    for (Name& name : names) {
      const std::optional<Name> read = Name::from_sockaddr(next);
      name = read.value_or(Name{});
      next += read ? read->sockaddr_size() : usual_size;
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
    AddressVector& vector = vector_of(handle);
    const Workers::LockAll all(vector.domain->workers);
    bool known = true;
    for (const fi_addr_t address : std::span(addresses, count)) known &= vector.table.remove(address);
    require(known, FI_EINVAL, "fi_av_remove: an address is not in the vector");
    return 0;
  });
}

int look_up(fid_av* handle, fi_addr_t address, void* result, size_t* length) {
  return guarded([&] {
    AddressVector& vector = vector_of(handle);
    const Workers::LockAll all(vector.domain->workers);
    const Name* name = vector.table.name_of(address);
    require(name != nullptr, FI_EINVAL, "fi_av_lookup: the address is not in the vector");
    copy_name_out(*name, result, length);
    return 0;
  });
}

const char* to_text(fid_av* /*handle*/, const void* address, char* buffer, size_t* length) {
  const int error = guarded([&] {
    const auto name = Name::from_sockaddr(address);
    require(name && length != nullptr, FI_EINVAL, "fi_av_straddr: not an IP address");
    const std::string text = (name->ip_version == 6 ? "fi_sockaddr_in6://" : "fi_sockaddr_in://") + name->text();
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
    require(attributes->name == nullptr && attributes->rx_ctx_bits == 0 && (attributes->flags & ~FI_SYMMETRIC) == 0,
            FI_ENOSYS, "fi_av_open: shared and asynchronous vectors, and receive contexts, are not supported");
    auto* vector = new AddressVector(static_cast<Domain&>(*domain));
    *(*result = vector) = {{FI_CLASS_AV, context, &base_ops}, vector_ops()};
    if (attributes->type == FI_AV_UNSPEC) attributes->type = FI_AV_TABLE;
    return 0;
  });
}

}  // namespace xfer
