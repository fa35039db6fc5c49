// Replacing a file whole or not at all: its content goes into a partial file beside it, which is
// then renamed. A writer holds a lock on its partial file, so one without a lock is a dead
// writer's.
#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "gann/io.h"
#include "io/file.h"

enum { ENTRIES_PER_WRITE = 1024, ATTEMPTS = 3 };

static gann_status print_and_close(FILE *stream, gann_print_fn *print, const void *source) {
  gann_status status = print(stream, source);
  bool written = fflush(stream) == 0 && !ferror(stream) &&
                 (fsync(fileno(stream)) == 0 || errno == EINVAL); // a pipe has nothing to sync
  if (status == GANN_OK && !written) status = GANN_SYSTEM_FAILURE();
  if (fclose(stream) != 0 && status == GANN_OK) status = GANN_SYSTEM_FAILURE();
  return status;
}

// Makes a rename outlast a power cut, where the file system can.
static void sync_folder(const char *folder) {
  int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

static void remove_if_abandoned(int folder, const char *name) {
  int descriptor = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return;
  if (flock(descriptor, LOCK_SH | LOCK_NB) == 0) unlinkat(folder, name, 0);
  close(descriptor);
}

// After a large folder, some writes go without a sweep, so that filling one takes linear time.
static void sweep_folder(const char *path) {
  static _Thread_local int64_t entries_owed;
  entries_owed = gann_max(entries_owed - ENTRIES_PER_WRITE, 0);
  DIR *folder = entries_owed == 0 ? opendir(path) : NULL;
  if (!folder) return;
  for (const struct dirent *entry = NULL; (entry = readdir(folder)); entries_owed++)
    if (fnmatch("gann-+([0-9])-+([0-9]).partial", entry->d_name, FNM_EXTMATCH) == 0)
      remove_if_abandoned(dirfd(folder), entry->d_name);
  closedir(folder);
}

typedef struct partial_file {
  char path[PATH_MAX + 64];
  int descriptor; // holds the lock
} partial_file;

static gann_status create_partial(partial_file *partial, const char *folder) {
  do { // processes in other containers may have the same number, so the time is in the name too
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    snprintf(partial->path, sizeof partial->path, "%s/gann-%d-%ld.partial", folder, getpid(),
             now.tv_nsec);
    partial->descriptor = open(partial->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
  } while (partial->descriptor < 0 && errno == EEXIST);
  if (partial->descriptor < 0) return GANN_SYSTEM_FAILURE();
  flock(partial->descriptor, LOCK_EX); // where there are no locks, a sweep removes nothing
  return GANN_OK;
}

static gann_status fill_partial(const partial_file *partial, const struct stat *former,
                                gann_print_fn *print, const void *source) {
  if (former) fchmod(partial->descriptor, former->st_mode & ACCESSPERMS);
  int copy = fcntl(partial->descriptor, F_DUPFD_CLOEXEC, 0); // the lock outlives the stream
  if (copy < 0) return GANN_SYSTEM_FAILURE();
  FILE *stream = fdopen(copy, "wb");
  if (stream) return print_and_close(stream, print, source);
  close(copy);
  return GANN_FAIL(GANN_NO_MEMORY, "out of memory");
}

static gann_status replace(const char *path, const struct stat *former, gann_print_fn *print,
                           const void *source) {
  char copy[PATH_MAX];
  snprintf(copy, sizeof copy, "%s", path);
  const char *folder = dirname(copy);
  sweep_folder(folder);
  gann_status status = GANN_OK;
  // Another writer's sweep can take a partial file in the moment before it is locked.
  bool swept = true;
  for (int attempt = 0; swept && attempt < ATTEMPTS; attempt++) {
    partial_file partial;
    GANN_TRY(create_partial(&partial, folder));
    status = fill_partial(&partial, former, print, source);
    if (status == GANN_OK && rename(partial.path, path) != 0) status = GANN_SYSTEM_FAILURE();
    swept = status != GANN_OK && unlink(partial.path) != 0;
    close(partial.descriptor);
  }
  if (status == GANN_OK) sync_folder(folder);
  return status;
}

static gann_status print_file(const char *path, gann_print_fn *print, const void *source) {
  struct stat former;
  if (stat(path, &former) != 0)
    return errno == ENOENT ? replace(path, NULL, print, source) : GANN_SYSTEM_FAILURE();
  if (!S_ISREG(former.st_mode)) { // a pipe or a device is written to, never replaced
    FILE *stream = fopen(path, "wbe");
    return stream ? print_and_close(stream, print, source) : GANN_SYSTEM_FAILURE();
  }
  char target[PATH_MAX]; // a link stays, and what it points to changes
  if (!realpath(path, target) || access(target, W_OK) != 0) return GANN_SYSTEM_FAILURE();
  return replace(target, &former, print, source);
}

gann_status gann_print_file(const char *path, gann_print_fn *print, const void *source) {
  return gann_blame(path, gann_blame("cannot write", print_file(path, print, source)));
}

typedef struct byte_span {
  const void *bytes;
  size_t size;
} byte_span;

static gann_status print_span(FILE *stream, const void *source) {
  const byte_span *span = source;
  fwrite(span->bytes, 1, span->size, stream);
  return GANN_OK;
}

gann_status gann_write_file(const char *path, const void *bytes, size_t size) {
  return gann_print_file(path, print_span, &(byte_span){bytes, size});
}
