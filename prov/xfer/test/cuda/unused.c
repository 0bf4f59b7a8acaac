// Open MPI binds these as it loads, and calls them only for kinds of memory that its test does not allocate.
enum { kNotSupported = 801 };

int cuMemGetAccess(void) { return kNotSupported; }
int cuMemGetAllocationPropertiesFromHandle(void) { return kNotSupported; }
int cuMemPoolGetAccess(void) { return kNotSupported; }
int cuMemRelease(void) { return kNotSupported; }
