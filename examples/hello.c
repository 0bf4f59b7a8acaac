/* A client sends a tagged message, and the server answers by writing into the client's memory.
 *
 *   cc hello.c -o hello -lfabric
 *   FI_PROVIDER=xfer ./hello server ADDRESS PORT &
 *   FI_PROVIDER=xfer ./hello client ADDRESS PORT
 */
#include <netinet/in.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kTag = 7, kKey = 42, kAnswerSize = 64 };

static struct fid_fabric* fabric;
static struct fid_domain* domain;
static struct fid_av* av;
static struct fid_cq* cq;
static struct fid_ep* ep;

static void check(ssize_t result, const char* call) {
  if (result >= 0) return;
  fprintf(stderr, "%s: %s\n", call, fi_strerror((int)-result));
  exit(1);
}
#define CHECK(call) check(call, #call)

static void await_completion(void) {
  struct fi_cq_data_entry entry;
  const ssize_t result = fi_cq_sread(cq, &entry, 1, NULL, -1);
  struct fi_cq_err_entry error = {0};
  if (result == -FI_EAVAIL && fi_cq_readerr(cq, &error, 0) == 1)
    fprintf(stderr, "%s\n", fi_cq_strerror(cq, error.prov_errno, error.err_data, NULL, 0));
  check(result, "fi_cq_sread");
}

static void open_endpoint(struct fi_info* info) {
  CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
  CHECK(fi_domain(fabric, info, &domain, NULL));
  CHECK(fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL));
  CHECK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_DATA, .wait_obj = FI_WAIT_UNSPEC}, &cq, NULL));
  CHECK(fi_endpoint(domain, info, &ep, NULL));
  CHECK(fi_ep_bind(ep, &av->fid, 0));
  CHECK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
  CHECK(fi_enable(ep));
}

static void serve(void) {
  struct sockaddr_in6 name;
  fi_addr_t client;
  CHECK(fi_trecv(ep, &name, sizeof name, NULL, FI_ADDR_UNSPEC, kTag, 0, NULL));
  await_completion();
  CHECK(fi_av_insert(av, &name, 1, &client, 0, NULL));

  /* Local buffers need no registration. The CQ data gives the client a completion. */
  const char answer[kAnswerSize] = "hello from the server";
  CHECK(fi_writedata(ep, answer, sizeof answer, NULL, /*data=*/0, client, /*addr=*/0, kKey, NULL));
  await_completion();
}

static void ask(const void* server_name) {
  char answer[kAnswerSize] = "";
  struct fid_mr* region;
  CHECK(fi_mr_reg(domain, answer, sizeof answer, FI_REMOTE_WRITE, 0, kKey, 0, &region, NULL));

  struct sockaddr_in6 name;
  size_t size = sizeof name;
  fi_addr_t server;
  CHECK(fi_getname(&ep->fid, &name, &size));
  CHECK(fi_av_insert(av, server_name, 1, &server, 0, NULL));
  CHECK(fi_tsend(ep, &name, size, NULL, server, kTag, NULL));
  await_completion(); /* of the send, and of the server's write, in either order */
  await_completion();
  printf("%.*s\n", kAnswerSize, answer);
  CHECK(fi_close(&region->fid));
}

int main(int argc, char** argv) {
  const int is_server = argc == 4 && strcmp(argv[1], "server") == 0;
  if (!is_server && (argc != 4 || strcmp(argv[1], "client") != 0)) {
    fprintf(stderr, "usage: %s server|client ADDRESS PORT\n", argv[0]);
    return 2;
  }
  struct fi_info* hints = fi_allocinfo();
  struct fi_info* info;
  hints->caps = FI_TAGGED | FI_RMA;
  hints->ep_attr->type = FI_EP_RDM;
  CHECK(fi_getinfo(FI_VERSION(1, 17), argv[2], argv[3], is_server ? FI_SOURCE : 0, hints, &info));
  open_endpoint(info);
  is_server ? serve() : ask(info->dest_addr);

  struct fid* objects[] = {&ep->fid, &cq->fid, &av->fid, &domain->fid, &fabric->fid};
  for (size_t i = 0; i < sizeof objects / sizeof(struct fid*); i++) CHECK(fi_close(objects[i]));
  fi_freeinfo(info);
  fi_freeinfo(hints);
  return 0;
}
