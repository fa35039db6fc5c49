// Counts the cores that other programs keep busy. A thread that shares a core holds its team up
// at every barrier, which costs far more than doing without it.
#include <fcntl.h>
#include <math.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "cpu/cpu.h"

// The most seconds between two counts: many of the ticks in which Linux measures.
static const double LONGEST_PERIOD = 0.2;
// The share of a core that others may use unnoticed.
static const double SLACK = 0.4;

// The seconds that other programs have run on the given cores, less those that give way to this
// one.
static double others_seconds(const cpu_set_t *cores) {
  static char text[128 * CPU_SETSIZE]; // stdio would allocate a buffer in the midst of a kernel
  int file = open("/proc/stat", O_RDONLY | O_CLOEXEC);
  if (file < 0) return 0;
  text[gann_max(read(file, text, sizeof text - 1), 0)] = '\0';
  close(file);
  bool is_nice = getpriority(PRIO_PROCESS, 0) > 0;
  int64_t ticks = 0;
  // After a line of totals, each core has one: "cpuN user nice system ...".
  for (char *field = text; (field = strstr(field, "\ncpu"));) {
    if (!CPU_ISSET(strtol(field + 4, &field, 10), cores)) continue;
    for (int column = 0; column < 3; column++) {
      int64_t value = strtoll(field, &field, 10);
      if (column != 1 || is_nice) ticks += value;
    }
  }
  struct timespec own;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &own);
  return (double)ticks / (double)sysconf(_SC_CLK_TCK) - (double)own.tv_sec -
         1e-9 * (double)own.tv_nsec;
}

static struct {
  pthread_mutex_t lock;
  bool fixed;
  cpu_set_t cores;
  double period;
  double time, others; // at the last count
  int limit;           // 0 while no core is taken
} watch = {.lock = PTHREAD_MUTEX_INITIALIZER};

// With bound threads, the calling one's cores are not the team's.
__attribute__((constructor)) static void start_watch(void) {
  const char *dynamic = getenv("OMP_DYNAMIC");
  watch.fixed = (dynamic && strcasecmp(dynamic, "false") == 0) ||
                omp_get_proc_bind() != omp_proc_bind_false ||
                sched_getaffinity(0, sizeof watch.cores, &watch.cores) != 0;
  if (watch.fixed) return;
  // Each core's count, and this program's, may be a tick off. That must stay within the slack.
  double error = (CPU_COUNT(&watch.cores) + 1) / (double)sysconf(_SC_CLK_TCK);
  watch.period = fmin(error / SLACK, LONGEST_PERIOD);
  watch.time = gann_clock();
  watch.others = others_seconds(&watch.cores);
}

int gann_team(int threads) {
  if (threads == 1 || watch.fixed) return threads;
  pthread_mutex_lock(&watch.lock);
  double now = gann_clock();
  if (now - watch.time > watch.period) {
    double others = others_seconds(&watch.cores);
    int taken = (int)ceil((others - watch.others) / (now - watch.time) - SLACK);
    watch.limit = taken > 0 ? (int)gann_max(1, CPU_COUNT(&watch.cores) - taken) : 0;
    watch.time = now;
    watch.others = others;
  }
  if (watch.limit > 0 && watch.limit < threads) threads = watch.limit;
  pthread_mutex_unlock(&watch.lock);
  return threads;
}
