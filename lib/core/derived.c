// A hash table from each source's storage to the few tensors derived from it.
#include "core/derived.h"

#include <pthread.h>
#include <string.h>

#include "core/memory.h"

enum { BUCKET_BITS = 12, MOST_PER_VIEW = 4 };

typedef struct entry {
  struct entry *next; // the newest comes first
  const gann_storage *storage;
  bool is_seal; // the rest is then unused
  int64_t offset;
  uint64_t version, fingerprint;
  gann_recipe recipe;
  gann_tensor result; // empty after one request
} entry;

static entry *buckets[1 << BUCKET_BITS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static entry **bucket_of(const gann_storage *storage) {
  return &buckets[(uintptr_t)storage * 0x9E3779B97F4A7C15U >> (64 - BUCKET_BITS)];
}

// Links are stored atomically, since a bucket's head is read without the lock.
static void push(entry **list, entry *e) {
  e->next = *list;
  __atomic_store_n(list, e, __ATOMIC_RELAXED);
}

static void move_first(entry **from, entry **to) {
  entry *e = *from;
  __atomic_store_n(from, e->next, __ATOMIC_RELAXED);
  push(to, e);
}

// Releasing a result comes back to this table, so it waits until the lock is free.
static void unlock_and_free(entry *dropped) {
  pthread_mutex_unlock(&lock);
  for (entry *next; dropped; dropped = next) {
    next = dropped->next;
    gann_release(&dropped->result);
    gann_free(dropped);
  }
}

static bool is_same_request(const entry *a, const entry *b) {
  return a->storage == b->storage && a->offset == b->offset && a->version == b->version &&
         memcmp(&a->recipe, &b->recipe, sizeof a->recipe) == 0;
}

// Adds a copy of `wanted`, in place of the entries that it outdates or crowds out.
static gann_status insert(const entry *wanted) {
  entry *fresh = NULL, *dropped = NULL;
  GANN_ALLOC(fresh, 1);
  *fresh = *wanted;
  gann_alias(&fresh->result, &wanted->result);
  int others = 0;
  pthread_mutex_lock(&lock);
  for (entry **link = bucket_of(wanted->storage); *link;) {
    const entry *e = *link;
    bool yields = e->storage == wanted->storage && e->is_seal == wanted->is_seal &&
                  (e->version != wanted->version || is_same_request(e, wanted) ||
                   (e->offset == wanted->offset && ++others >= MOST_PER_VIEW));
    if (yields)
      move_first(link, &dropped);
    else
      link = &(*link)->next;
  }
  push(bucket_of(wanted->storage), fresh);
  unlock_and_free(dropped);
  return GANN_OK;
}

gann_status gann_seal(const gann_tensor *x) {
  return insert(&(entry){.storage = x->storage, .is_seal = true});
}

gann_status gann_derive(gann_tensor *out, const gann_tensor *source, const gann_recipe *recipe,
                        const void *context) {
  entry wanted = {.storage = source->storage,
                  .offset = source->offset,
                  .version = source->storage->version,
                  .recipe = *recipe};
  bool is_sealed = false, is_repeated = false;
  pthread_mutex_lock(&lock);
  for (const entry *e = *bucket_of(source->storage); e; e = e->next) {
    is_sealed |= e->is_seal && e->storage == source->storage;
    if (!is_same_request(e, &wanted)) continue;
    is_repeated = true;
    wanted.fingerprint = e->fingerprint;
    gann_alias(out, &e->result);
  }
  pthread_mutex_unlock(&lock);

  uint64_t fingerprint = is_repeated && !is_sealed ? recipe->fingerprint(source) : 0;
  if (out->storage && fingerprint == wanted.fingerprint) return GANN_OK;
  gann_release(out);
  GANN_TRY(recipe->make(out, source, context));
  if (is_sealed || is_repeated) {
    GANN_TRY(gann_seal(out));
    wanted.fingerprint = fingerprint;
    wanted.result = *out;
  }
  return insert(&wanted);
}

void gann_forget_derived(const gann_storage *storage) {
  if (!__atomic_load_n(bucket_of(storage), __ATOMIC_RELAXED)) return;
  entry *dropped = NULL;
  pthread_mutex_lock(&lock);
  for (entry **link = bucket_of(storage); *link;) {
    if ((*link)->storage == storage)
      move_first(link, &dropped);
    else
      link = &(*link)->next;
  }
  unlock_and_free(dropped);
}

void gann_forget_all_derived(void) {
  entry *dropped = NULL;
  pthread_mutex_lock(&lock);
  for (int bucket = 0; bucket < 1 << BUCKET_BITS; bucket++) {
    for (entry **link = &buckets[bucket]; *link;) {
      if ((*link)->is_seal)
        link = &(*link)->next;
      else
        move_first(link, &dropped);
    }
  }
  unlock_and_free(dropped);
}
