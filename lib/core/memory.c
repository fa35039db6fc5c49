// Blocks come in four sizes an octave, and freed ones wait in a list for each size.
#include "core/memory.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/derived.h"

enum { ALIGNMENT = 64, PAGE = 4096, CLASS_COUNT = 160, CLASSES_PER_OCTAVE = 4 };

#define MEGABYTE ((int64_t)1 << 20)
#define LARGEST_BLOCK ((int64_t)1 << 46)
#define LEAST_MAPPED_BLOCK (MEGABYTE / 8)
#define REGION (32 * MEGABYTE)

// The sanitizer can only catch a use after free if blocks really are freed.
#ifdef __SANITIZE_ADDRESS__
#define CACHE_LIMIT 0
#else
#define CACHE_LIMIT (2048 * MEGABYTE)
#endif

typedef struct block_header {
  _Alignas(ALIGNMENT) struct block_header *next;
  int size_class;
} block_header;

static struct {
  pthread_mutex_t lock;
  block_header *blocks[CLASS_COUNT];
  uint64_t last_use[CLASS_COUNT], clock;
  int64_t bytes, peak_in_use;
  char *region; // what is left of the latest mapping
  size_t region_size;
} cache = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int64_t bytes_in_use[GANN_DEVICE_COUNT];
static int64_t byte_limit = -1, allocations_until_failure = -1;

static int64_t class_bytes(int size_class) {
  return (int64_t)(CLASSES_PER_OCTAVE + size_class % CLASSES_PER_OCTAVE)
         << (size_class / CLASSES_PER_OCTAVE + 6);
}

// The smallest class that holds `bytes`.
static int class_of(int64_t bytes) {
  if (bytes <= class_bytes(0)) return 0;
  int shift = 61 - __builtin_clzll(bytes - 1);
  return CLASSES_PER_OCTAVE * (shift - 7) + (int)((bytes - 1) >> shift) + 1;
}

static bool is_mapped(int size_class) {
  return CACHE_LIMIT > 0 && class_bytes(size_class) >= LEAST_MAPPED_BLOCK;
}

static size_t mapped_size(int size_class) {
  return gann_round_up((int64_t)sizeof(block_header) + class_bytes(size_class), getpagesize());
}

// Large blocks are cut in turn from a mapping, so that those smaller than a huge page share one.
// With small pages, a training step that walks through many tensors waits on the TLB.
static void *map_block(size_t size) {
  pthread_mutex_lock(&cache.lock);
  if (size > cache.region_size) {
    if (cache.region_size > 0) munmap(cache.region, cache.region_size);
    size_t length = gann_max((int64_t)size, REGION);
    cache.region = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cache.region_size = cache.region == MAP_FAILED ? 0 : length;
    if (cache.region_size > 0) madvise(cache.region, length, MADV_HUGEPAGE);
  }
  void *block = size <= cache.region_size ? cache.region : NULL;
  if (block) {
    cache.region += size;
    cache.region_size -= size;
  }
  pthread_mutex_unlock(&cache.lock);
  return block;
}

static block_header *pop(int size_class) {
  block_header *block = cache.blocks[size_class];
  cache.blocks[size_class] = block->next;
  cache.bytes -= class_bytes(size_class);
  return block;
}

// Frees the sizes that went unused for longest.
static void evict_down_to(int64_t bytes) {
  while (cache.bytes > bytes) {
    int oldest = -1;
    for (int c = 0; c < CLASS_COUNT; c++)
      if (cache.blocks[c] && (oldest < 0 || cache.last_use[c] < cache.last_use[oldest])) oldest = c;
    if (oldest < 0) return;
    if (is_mapped(oldest))
      munmap(pop(oldest), mapped_size(oldest));
    else
      free(pop(oldest));
  }
}

// A cached block of that size or, past a page, of up to twice it. Failing that, makes room for a
// new one: memory in use and in the cache together stay within half as much again as the peak in
// use.
static block_header *take_cached(int size_class) {
  block_header *block = NULL;
  int largest = size_class + (class_bytes(size_class) > PAGE ? CLASSES_PER_OCTAVE : 0);
  pthread_mutex_lock(&cache.lock);
  for (int c = size_class; !block && c <= largest; c++)
    if (cache.blocks[c]) block = pop(c);
  if (!block) {
    int64_t in_use = gann_bytes_in_use(GANN_CPU) + class_bytes(size_class);
    int64_t peak = in_use > cache.peak_in_use ? in_use : cache.peak_in_use;
    evict_down_to(peak + peak / 2 + 8 * MEGABYTE - in_use);
  }
  pthread_mutex_unlock(&cache.lock);
  return block;
}

static void *from_system(int size_class, int64_t bytes) {
  if (is_mapped(size_class)) return map_block(mapped_size(size_class));
  size_t size = sizeof(block_header) + (CACHE_LIMIT ? class_bytes(size_class) : bytes);
  void *memory = NULL;
  return posix_memalign(&memory, ALIGNMENT, size) == 0 ? memory : NULL;
}

static block_header *new_block(int size_class, int64_t bytes) {
  block_header *block = from_system(size_class, bytes);
  if (!block) {
    gann_trim_cache();
    block = from_system(size_class, bytes);
  }
  if (block) block->size_class = size_class;
  return block;
}

void *gann_alloc(int64_t count, size_t item_size) {
  int64_t bytes = 0;
  bool possible =
      count >= 0 && !__builtin_mul_overflow(count, item_size, &bytes) && bytes <= LARGEST_BLOCK;
  if (byte_limit >= 0 && bytes > byte_limit - gann_bytes_in_use(GANN_CPU)) possible = false;
  if (allocations_until_failure >= 0 && allocations_until_failure-- == 0) possible = false;
  block_header *block = possible ? take_cached(class_of(bytes)) : NULL;
  if (possible && !block) block = new_block(class_of(bytes), bytes);
  if (!block) {
    gann_set_error("out of memory: cannot allocate %.4g MB",
                   (double)count * (double)item_size / MEGABYTE);
    return NULL;
  }
  gann_count_bytes(GANN_CPU, class_bytes(block->size_class));
  return block + 1;
}

void gann_free(void *block) {
  if (!block) return;
  block_header *header = (block_header *)block - 1;
  int size_class = header->size_class;
  int64_t bytes = class_bytes(size_class), in_use = gann_bytes_in_use(GANN_CPU);
  gann_count_bytes(GANN_CPU, -bytes);
  pthread_mutex_lock(&cache.lock);
  if (in_use > cache.peak_in_use) cache.peak_in_use = in_use;
  header->next = cache.blocks[size_class];
  cache.blocks[size_class] = header;
  cache.last_use[size_class] = ++cache.clock;
  cache.bytes += bytes;
  evict_down_to(CACHE_LIMIT);
  pthread_mutex_unlock(&cache.lock);
}

void gann_trim_cache(void) {
  gann_forget_all_derived();
  pthread_mutex_lock(&cache.lock);
  evict_down_to(0);
  cache.peak_in_use = 0;
  pthread_mutex_unlock(&cache.lock);
}

int64_t gann_limit_memory(int64_t bytes) {
  int64_t former = byte_limit;
  byte_limit = bytes;
  return former;
}

void gann_fail_allocation_after(int64_t count) { allocations_until_failure = count; }

void gann_count_bytes(gann_device device, int64_t change) {
  __atomic_add_fetch(&bytes_in_use[device], change, __ATOMIC_RELAXED);
}

int64_t gann_bytes_in_use(gann_device device) {
  return __atomic_load_n(&bytes_in_use[device], __ATOMIC_RELAXED);
}
