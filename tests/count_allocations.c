// A library to preload, which counts the requests for memory that reach the C library or the
// kernel. Those of LuaJIT, for its own heap and code, are left out.
#include <dlfcn.h>
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <unistd.h>

// NOLINTBEGIN(bugprone-reserved-identifier)
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
// NOLINTEND(bugprone-reserved-identifier)

static int requests;

static void *counted(void *block) {
  __atomic_add_fetch(&requests, 1, __ATOMIC_RELAXED);
  return block;
}

int requests_for_memory(void) { return __atomic_load_n(&requests, __ATOMIC_RELAXED); }

void *malloc(size_t size) { return counted(__libc_malloc(size)); }
void *calloc(size_t count, size_t size) { return counted(__libc_calloc(count, size)); }
void *realloc(void *block, size_t size) { return counted(__libc_realloc(block, size)); }
void *memalign(size_t alignment, size_t size) { return counted(__libc_memalign(alignment, size)); }
void *aligned_alloc(size_t alignment, size_t size) { return memalign(alignment, size); }

int posix_memalign(void **block, size_t alignment, size_t size) {
  *block = memalign(alignment, size);
  return *block ? 0 : ENOMEM;
}

void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  void *block = (void *)syscall(SYS_mmap, address, size, protection, flags, file, offset);
  Dl_info caller;
  bool is_luas = dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "luajit");
  return is_luas ? block : counted(block);
}
