// CPU quotas, read from imitations of /proc and /sys.
#include <ftw.h>
#include <limits.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <cmocka.h>

#include "core/quota.h"

static char root[32];

static int make_root(void **state) {
  (void)state;
  snprintf(root, sizeof root, "/tmp/gann-quota-XXXXXX");
  return mkdtemp(root) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
  (void)info, (void)kind, (void)walk;
  return remove(path);
}

static int remove_root(void **state) {
  (void)state;
  return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *name, const char *text) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", root, name);
  for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = '\0';
    mkdir(path, S_IRWXU);
  }
  FILE *file = fopen(path, "we");
  assert_non_null(file);
  fputs(text, file);
  fclose(file);
}

static void reads_a_containers_quota(void **state) {
  (void)state;
  assert_true(isinf(gann_cpu_quota(root)));
  put("proc/self/cgroup", "0::/\n");
  put("sys/fs/cgroup/cpu.max", "max 100000\n");
  assert_true(isinf(gann_cpu_quota(root)));
  put("sys/fs/cgroup/cpu.max", "150000 100000\n");
  assert_true(gann_cpu_quota(root) == 1.5);
}

static void takes_the_least_of_the_ancestors(void **state) {
  (void)state;
  put("proc/self/cgroup", "0::/pods/one/job\n");
  put("sys/fs/cgroup/pods/cpu.max", "800000 100000\n");
  put("sys/fs/cgroup/pods/one/cpu.max", "100000 50000\n");
  put("sys/fs/cgroup/pods/one/job/cpu.max", "max 100000\n");
  put("sys/fs/cgroup/pods/two/cpu.max", "100000 100000\n");
  assert_true(gann_cpu_quota(root) == 2);
}

static void reads_version_1(void **state) {
  (void)state;
  put("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/1f\n0::/\n");
  put("sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "100000\n");
  put("sys/fs/cgroup/cpu/other/cpu.cfs_period_us", "100000\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  assert_true(isinf(gann_cpu_quota(root)));
  put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000\n");
  assert_true(gann_cpu_quota(root) == 3);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(reads_a_containers_quota, make_root, remove_root),
      cmocka_unit_test_setup_teardown(takes_the_least_of_the_ancestors, make_root, remove_root),
      cmocka_unit_test_setup_teardown(reads_version_1, make_root, remove_root),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
