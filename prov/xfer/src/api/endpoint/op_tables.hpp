// The tables of the calls that move data, and tables that only pass those calls on.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "api/call.hpp"

namespace xfer {

// Whether an endpoint can take the calls of one direction.
enum class Usable : uint8_t { kYes, kNotYet, kNever };

// An entry of an op table: the function, or one that says why it cannot be called.
template <typename Function>
Function* entry(Usable usable, Function* function) {
  if (usable == Usable::kNotYet) return Returns<FI_EOPBADSTATE>();
  if (usable == Usable::kNever) return Returns<FI_EOPNOTSUPP>();
  return function;
}

// Where a call is passed on to: the handle that it gets, and the tables that it goes through.
struct Destination {
  fid_ep* handle;
  const fi_ops_msg* msg;
  const fi_ops_tagged* tagged;
  const fi_ops_rma* rma;
  const fi_ops_atomic* atomic;
};

struct OpTables {
  void install_in(fid_ep& handle) {
    handle.msg = &msg;
    handle.tagged = &tagged;
    handle.rma = &rma;
    handle.atomic = &atomic;
  }

  // Each entry passes its call to the Destination that `Find` returns for its handle.
  template <auto Find>
  static OpTables passing_on(Usable transmits, Usable receives) {
    using Rma = fi_ops_rma;
    using Atomic = fi_ops_atomic;
    OpTables tables{};
    tables.msg.size = sizeof msg;
    tables.tagged.size = sizeof tagged;
    tables.rma.size = sizeof rma;
    tables.atomic.size = sizeof atomic;
    pass_messages<Find, &Destination::msg>(tables.msg, transmits, receives);
    pass_messages<Find, &Destination::tagged>(tables.tagged, transmits, receives);
    pass<Find, &Destination::rma, &Rma::read, &Rma::readv, &Rma::readmsg, &Rma::write, &Rma::writev, &Rma::writemsg,
         &Rma::inject, &Rma::writedata, &Rma::injectdata>(tables.rma, transmits);
    pass<Find, &Destination::atomic, &Atomic::write, &Atomic::writev, &Atomic::writemsg, &Atomic::inject,
         &Atomic::readwrite, &Atomic::readwritev, &Atomic::readwritemsg, &Atomic::compwrite, &Atomic::compwritev,
         &Atomic::compwritemsg>(tables.atomic, transmits);
    pass<Find, &Destination::atomic, &Atomic::writevalid, &Atomic::readwritevalid, &Atomic::compwritevalid>(
        tables.atomic, Usable::kYes);
    return tables;
  }

  fi_ops_msg msg;
  fi_ops_tagged tagged;
  fi_ops_rma rma;
  fi_ops_atomic atomic;

 private:
  template <auto Find, auto Table, auto Entry, typename Result, typename... Arguments>
  static void pass_one(Result (*&place)(fid_ep*, Arguments...), Usable usable) {
    place = entry(
        usable, +[](fid_ep* handle, Arguments... arguments) -> Result {
          const Destination to = Find(handle);
          return (to.*Table->*Entry)(to.handle, arguments...);
        });
  }

  template <auto Find, auto Table, auto... Entries>
  static void pass(auto& table, Usable usable) {
    (pass_one<Find, Table, Entries>(table.*Entries, usable), ...);
  }

  template <auto Find, auto Table, typename Ops>
  static void pass_messages(Ops& table, Usable sends, Usable receives) {
    pass<Find, Table, &Ops::recv, &Ops::recvv, &Ops::recvmsg>(table, receives);
    pass<Find, Table, &Ops::send, &Ops::sendv, &Ops::sendmsg, &Ops::inject, &Ops::senddata, &Ops::injectdata>(table,
                                                                                                              sends);
  }
};

}  // namespace xfer
