#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "gann/io.h"
#include "io/file.h"

static int is_visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }

static int in_byte_order(const struct dirent **a, const struct dirent **b) {
  return strcmp((*a)->d_name, (*b)->d_name);
}

static bool is_folder(const char *parent, const char *name) {
  char path[PATH_MAX + NAME_MAX + 1];
  struct stat info;
  snprintf(path, sizeof path, "%s/%s", parent, name);
  return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

static gann_status join_names(gann_tensor *names, const char *path, struct dirent **entries,
                              int count) {
  int64_t room = 0, size = 0;
  for (int i = 0; i < count; i++) room += (int64_t)(strlen(entries[i]->d_name) + sizeof "/");
  GANN_TRY(gann_empty(names, GANN_SHAPE(room), GANN_UINT8, GANN_CPU));
  for (int i = 0; i < count; i++) {
    const char *name = entries[i]->d_name;
    size += 1 + snprintf((char *)gann_data(names) + size, room - size, "%s%s", name,
                         is_folder(path, name) ? "/" : "");
  }
  names->shape.sizes[0] = size;
  return GANN_OK;
}

gann_status gann_list_folder(gann_tensor *names, const char *path) {
  struct dirent **entries = NULL;
  int count = scandir(path, &entries, is_visible, in_byte_order);
  if (count < 0) return gann_blame(path, GANN_SYSTEM_FAILURE());
  gann_status status = join_names(names, path, entries, count);
  for (int i = 0; i < count; i++) free(entries[i]);
  free(entries);
  return status;
}
