// The CPU quota that Linux's control groups set, as for `docker run --cpus` or a Kubernetes limit.
#pragma once

// How many cores' worth of time this process may use; infinite if there is no quota. `root` goes
// before the paths /proc and /sys, and is empty except in tests.
double gann_cpu_quota(const char *root);
