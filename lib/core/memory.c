// Blocks come in four sizes an octave, and freed ones wait in a list for each size. The lists are
// on shelves: a common one, and one for each thread that does repeated work (see threads.h).
#include "core/memory.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/derived.h"
#include "core/threads.h"

enum { ALIGNMENT = 64, PAGE = 4096, CLASS_COUNT = 160, CLASSES_PER_OCTAVE = 4 };
enum { COMMON = 0, OWN_SHELVES = 256 }; // further threads share them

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
  int shelf; // of the thread that took it
} block_header;

typedef struct block_list {
  block_header *first;
  uint64_t last_use;
} block_list;

static struct {
  pthread_mutex_t lock;
  uint64_t clock;
  int64_t owners; // how many threads have been given a shelf
  int64_t bytes, peak_in_use;
  char *region; // what is left of the latest mapping
  size_t region_size;
} cache = {.lock = PTHREAD_MUTEX_INITIALIZER};

static block_list shelves[1 + OWN_SHELVES][CLASS_COUNT]; // under the cache's lock

// The calling thread's repeated work.
static _Thread_local struct {
  int depth, shelf;
  uint64_t start; // by the cache's clock
} repeated;

static int current_shelf(void) { return repeated.depth > 0 ? repeated.shelf : COMMON; }

uint64_t gann_begin_repeated_work(uint64_t start) {
  if (repeated.depth++ > 0) return repeated.start;
  pthread_mutex_lock(&cache.lock);
  if (repeated.shelf == COMMON) repeated.shelf = 1 + (int)(cache.owners++ % OWN_SHELVES);
  repeated.start = start > 0 ? start : ++cache.clock;
  pthread_mutex_unlock(&cache.lock);
  return repeated.start;
}

void gann_end_repeated_work(void) { repeated.depth--; }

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

static block_header *pop(block_list *list) {
  block_header *block = list->first;
  if (!block) return NULL;
  list->first = block->next;
  cache.bytes -= class_bytes(block->size_class);
  return block;
}

static int shelves_in_use(void) { return 1 + (int)gann_min(cache.owners, OWN_SHELVES); }

// The list that has gone unused for longest, if its last use was before `time`.
static block_list *oldest_list(uint64_t time) {
  block_list *oldest = NULL;
  for (int shelf = 0; shelf < shelves_in_use(); shelf++) {
    for (block_list *list = shelves[shelf]; list < shelves[shelf] + CLASS_COUNT; list++) {
      if (!list->first || list->last_use >= time) continue;
      oldest = list;
      time = list->last_use;
    }
  }
  return oldest;
}

// Spares the lists that have been used since `time`.
static void evict_down_to(int64_t bytes, uint64_t time) {
  for (block_list *list = NULL; cache.bytes > bytes;) {
    if (!list || !list->first) list = oldest_list(time);
    if (!list) return;
    block_header *block = pop(list);
    if (is_mapped(block->size_class))
      munmap(block, mapped_size(block->size_class));
    else
      free(block);
  }
}

// Repeated work takes a block of that very size, from its own shelf or the common one. Other work
// takes one from any shelf, of up to twice the size if that is past a page.
static block_header *find_cached(int size_class, int own_shelf) {
  if (own_shelf != COMMON) {
    block_header *block = pop(&shelves[own_shelf][size_class]);
    return block ? block : pop(&shelves[COMMON][size_class]);
  }
  int largest = size_class + (class_bytes(size_class) > PAGE ? CLASSES_PER_OCTAVE : 0);
  for (int shelf = 0; shelf < shelves_in_use(); shelf++) {
    for (int c = size_class; c <= largest; c++)
      if (shelves[shelf][c].first) return pop(&shelves[shelf][c]);
  }
  return NULL;
}

// Failing a cached block, makes room for a new one: memory in use and in the cache together stay
// within half as much again as the peak in use, but for what repeated work has just freed.
static block_header *take_cached(int size_class) {
  int shelf = current_shelf();
  pthread_mutex_lock(&cache.lock);
  block_header *block = find_cached(size_class, shelf);
  if (!block) {
    int64_t in_use = gann_bytes_in_use(GANN_CPU) + class_bytes(size_class);
    int64_t peak = in_use > cache.peak_in_use ? in_use : cache.peak_in_use;
    evict_down_to(peak + peak / 2 + 8 * MEGABYTE - in_use,
                  shelf == COMMON ? UINT64_MAX : repeated.start);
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
  block->shelf = current_shelf();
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
  block_list *list = &shelves[repeated.depth > 0 ? header->shelf : COMMON][size_class];
  header->next = list->first;
  *list = (block_list){header, ++cache.clock};
  cache.bytes += bytes;
  evict_down_to(CACHE_LIMIT, UINT64_MAX);
  pthread_mutex_unlock(&cache.lock);
}

void gann_trim_cache(void) {
  gann_forget_all_derived();
  pthread_mutex_lock(&cache.lock);
  evict_down_to(0, UINT64_MAX);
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
