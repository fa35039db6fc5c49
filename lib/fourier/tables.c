// The constants of Fourier transforms: computed in float64, and kept for later calls.
#include <math.h>
#include <pthread.h>

#include "core/memory.h"
#include "fourier/plan.h"
#include "gann/ops.h"

// exp(-2 pi i j / n) for j in [0, n), and exact at the quarter turns.
static void root_of_unity(double *re, double *im, int64_t j, int64_t n) {
  const int64_t quarter = (8 * j + n) / (2 * n);
  const double angle = M_PI_2 * (double)(4 * j - quarter * n) / (double)n;
  const double cosine = cos(angle), sine = sin(angle);
  const double turning[] = {cosine, -sine, -cosine, sine};
  *re = turning[quarter % 4];
  *im = turning[(quarter + 1) % 4];
}

static void table_entry(double *re, double *im, const gann_table_key *key, int64_t j) {
  const int64_t n = key->n;
  if (key->kind == GANN_CHIRP_SPECTRUM) j = gann_min(j, key->width - j);
  if (j >= n) return;
  switch (key->kind) {
  case GANN_ROOTS: root_of_unity(re, im, j, n); break;
  case GANN_TWIDDLES: root_of_unity(re, im, j / key->width * (j % key->width), n); break;
  case GANN_ONES: *re = 1; break;
  case GANN_CHIRP: root_of_unity(re, im, j * j % (2 * n), 2 * n); break;
  case GANN_CONJUGATE_CHIRP:
  case GANN_CHIRP_SPECTRUM:
    root_of_unity(re, im, (2 * n - j * j % (2 * n)) % (2 * n), 2 * n);
    break;
  }
  if (key->doubled && j > 0 && 2 * j < n) *re *= 2, *im *= 2;
}

static gann_status make_table(gann_tensor *out, const gann_table_key *key) {
  const int64_t entries = key->kind == GANN_CHIRP_SPECTRUM ? key->width : key->n;
  GANN_AUTO gann_tensor table = {0}, spectrum = {0};
  GANN_TRY(gann_full(&table, GANN_SHAPE(2, entries), 0, GANN_FLOAT64, GANN_CPU));
  double *values = gann_data(&table);
  for (int64_t j = 0; j < entries; j++) table_entry(values + j, values + entries + j, key, j);
  if (key->kind != GANN_CHIRP_SPECTRUM) return gann_convert(out, &table, key->dtype, key->device);

  GANN_TRY(gann_new(&spectrum, &table, &table.shape));
  gann_tensor parts[4];
  for (int i = 0; i < 4; i++)
    parts[i] = gann_borrow_narrowed(i < 2 ? &spectrum : &table, 0, i % 2, 1);
  const gann_fourier transform = {.axis = 1, .length = entries, .count = entries, .scale = 1};
  GANN_TRY(gann_run_fourier(&transform, &parts[0], &parts[1], &parts[2], &parts[3]));
  return gann_convert(out, &spectrum, key->dtype, key->device);
}

enum { MAX_TABLES = 64, MAX_TABLE_BYTES = 1 << 28 };

typedef struct kept_table {
  gann_table_key key;
  gann_tensor table;
} kept_table;

// The most recently used comes last. Their memory is not counted as in use.
static kept_table kept[MAX_TABLES];
static int kept_count;
static int64_t kept_bytes;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool same_key(const gann_table_key *a, const gann_table_key *b) {
  return a->kind == b->kind && a->n == b->n && a->width == b->width && a->doubled == b->doubled &&
         a->dtype == b->dtype && a->device == b->device;
}

static void move_to_end(int index) {
  const kept_table moved = kept[index];
  for (int i = index; i + 1 < kept_count; i++) kept[i] = kept[i + 1];
  kept[kept_count - 1] = moved;
}

static void count_as_kept(const gann_tensor *table, int sign) {
  kept_bytes += sign * table->storage->bytes;
  gann_count_bytes(table->device, -sign * table->storage->bytes);
}

static bool find_table(gann_tensor *out, const gann_table_key *key) {
  pthread_mutex_lock(&lock);
  int index = kept_count - 1;
  while (index >= 0 && !same_key(&kept[index].key, key)) index--;
  if (index >= 0) {
    gann_alias(out, &kept[index].table);
    move_to_end(index);
  }
  pthread_mutex_unlock(&lock);
  return index >= 0;
}

static void keep_table(const gann_tensor *table, const gann_table_key *key) {
  if (table->storage->bytes > MAX_TABLE_BYTES) return;
  pthread_mutex_lock(&lock);
  while (kept_count == MAX_TABLES || kept_bytes + table->storage->bytes > MAX_TABLE_BYTES) {
    move_to_end(0);
    count_as_kept(&kept[--kept_count].table, -1);
    gann_release(&kept[kept_count].table);
  }
  kept[kept_count] = (kept_table){.key = *key};
  gann_alias(&kept[kept_count++].table, table);
  count_as_kept(table, 1);
  pthread_mutex_unlock(&lock);
}

gann_status gann_fourier_table(gann_tensor *out, const gann_table_key *key) {
  if (find_table(out, key)) return GANN_OK;
  GANN_TRY(make_table(out, key));
  keep_table(out, key);
  return GANN_OK;
}
