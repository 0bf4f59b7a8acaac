// Prints what fi_getinfo offers to a program that asks for the running library's own version of the API, as one built
// against that library does.
#include <dirent.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <stdio.h>

static int count_threads(void) {
  int threads = 0;
  DIR* tasks = opendir("/proc/self/task");
  if (!tasks) return -1;
  for (const struct dirent* task; (task = readdir(tasks));) threads += task->d_name[0] != '.';
  closedir(tasks);
  return threads;
}

int main(void) {
  printf("libfabric %u.%u\n", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));

  struct fi_info* entries = NULL;
  const int status = fi_getinfo(fi_version(), NULL, NULL, 0, NULL, &entries);
  if (status) {
    fprintf(stderr, "fi_getinfo: %s\n", fi_strerror(-status));
    return 1;
  }
  for (const struct fi_info* entry = entries; entry; entry = entry->next) {
    printf("entry %s\n", entry->fabric_attr->prov_name);
  }
  fi_freeinfo(entries);

  printf("threads %d\n", count_threads());
  return 0;
}
