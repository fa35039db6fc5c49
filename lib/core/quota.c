#include "core/quota.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The first two numbers of a small file. Those that it lacks are 0.
static void read_numbers(long long numbers[2], const char *folder, const char *name) {
  char path[2 * PATH_MAX], line[64] = "", *rest = NULL;
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (file && !fgets(line, sizeof line, file)) line[0] = '\0';
  if (file) fclose(file);
  numbers[0] = strtoll(line, &rest, 10);
  numbers[1] = strtoll(rest, NULL, 10);
}

// Version 2 has "QUOTA PERIOD" or "max PERIOD" in one file. Version 1 has two files, and -1.
static double group_quota(const char *folder, bool version2) {
  long long quota[2], period[2];
  read_numbers(quota, folder, version2 ? "cpu.max" : "cpu.cfs_quota_us");
  period[0] = quota[1];
  if (!version2) read_numbers(period, folder, "cpu.cfs_period_us");
  return quota[0] > 0 && period[0] > 0 ? (double)quota[0] / (double)period[0] : INFINITY;
}

// The least quota of a group and its ancestors. A container may see its own group as the top one.
static double inherited_quota(const char *root, char *group, bool version2) {
  double least = INFINITY;
  for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
    char folder[PATH_MAX];
    *end = '\0';
    snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%s", root, version2 ? "" : "/cpu", group);
    least = fmin(least, group_quota(folder, version2));
  }
  return least;
}

static bool lists_cpu(char *controllers) {
  while (controllers)
    if (strcmp(strsep(&controllers, ","), "cpu") == 0) return true;
  return false;
}

double gann_cpu_quota(const char *root) {
  char line[PATH_MAX];
  snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
  FILE *groups = fopen(line, "re");
  if (!groups) return INFINITY;
  double least = INFINITY;
  while (fgets(line, sizeof line, groups)) { // "ID:CONTROLLERS:GROUP", with none in version 2
    char *rest = line;
    strsep(&rest, ":");
    char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
    if (!group) continue;
    bool version2 = *controllers == '\0';
    if (version2 || lists_cpu(controllers))
      least = fmin(least, inherited_quota(root, group, version2));
  }
  fclose(groups);
  return least;
}
