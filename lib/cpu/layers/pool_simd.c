// Pooling, with vectors across the channels. Each pass writes its result once, a row at a time.
#include "core/memory.h"
#include "cpu/layers/layers.h"
#include "cpu/layers/pixel_vectors.h"

// The part of a window that lies in the image.
typedef struct patch {
  int64_t height, width, row_stride, channels;
  real first_cell, cells_per_row; // how winners are counted
  int64_t lanes;                  // that may be read
  int64_t ahead;                  // the prefetch distance
} patch;

// Rows are summed first, which keeps the chains of additions short.
GANN_INLINE vec patch_sum(const real *x, patch p) {
  vec total = {0};
  for (int64_t row = 0; row < p.height; row++) {
    vec sum = {0};
    for (int64_t column = 0; column < p.width; column++) {
      const real *pixel = x + row * p.row_stride + column * p.channels;
      __builtin_prefetch(pixel + p.ahead);
      sum += vec_load_up_to(pixel, p.lanes);
    }
    total += sum;
  }
  return total;
}

GANN_INLINE vec patch_best(vec *winner, const real *x, const real *keys, patch p) {
  vec best = vec_load_up_to(x, p.lanes), best_key = keys ? vec_load_up_to(keys, p.lanes) : best;
  vec row_cell = vec_splat(p.first_cell);
  *winner = row_cell;
  for (int64_t row = 0; row < p.height; row++, row_cell += p.cells_per_row) {
    vec cell = row_cell;
    for (int64_t column = 0; column < p.width; column++, cell += 1) {
      int64_t at = row * p.row_stride + column * p.channels;
      __builtin_prefetch(x + at + p.ahead);
      if (row + column == 0) continue;
      vec value = vec_load_up_to(x + at, p.lanes);
      vec key = keys ? vec_load_up_to(keys + at, p.lanes) : value;
      vec_mask wins = (key > best_key) | vec_is_nan(key);
      best_key = vec_select(wins, key, best_key);
      best = keys ? vec_select(wins, value, best) : best_key;
      *winner = vec_select(wins, cell, *winner);
    }
  }
  return best;
}

// The pooled image is called `small` in both directions, and the other one `large`.
typedef struct pool_images {
  gann_pool_call call;
  int64_t samples, small_height, small_width, channels;
  real *small, *winners, *large;
  const real *keys;
  int64_t key_samples;
} pool_images;

// Neighbouring windows with patches alike, `step` elements of x apart.
typedef struct window_run {
  real *out, *winners;
  const real *x, *keys;
  int64_t count, step;
  real scale; // of an average; 0 selects
} window_run;

GANN_INLINE void pool_run(window_run run, patch p) {
  for (int64_t vector = 0; vector < vectors_per_pixel(p.channels); vector++) {
    int64_t c = first_channel_of(vector, p.channels);
    for (int64_t i = 0; i < run.count; i++) {
      int64_t from = i * run.step + c, to = i * p.channels + c;
      if (run.scale != 0) {
        vec_store_up_to(run.out + to, patch_sum(run.x + from, p) * run.scale, p.lanes);
        continue;
      }
      vec winner, best = patch_best(&winner, run.x + from, run.keys ? run.keys + from : NULL, p);
      vec_store_up_to(run.out + to, best, p.lanes);
      if (run.winners) vec_store_up_to(run.winners + to, winner, p.lanes);
    }
  }
}

static void pool_row(const pool_images *images, int64_t sample, int64_t row) {
  const gann_pool_call call = images->call;
  const gann_slide slide = call.columns;
  int64_t channels = images->channels, row_stride = slide.extent * channels;
  int64_t image_size = call.rows.extent * row_stride, windows = images->small_width;
  gann_pool_window rows = gann_window_span(call.rows, row);
  const real *x = images->large + sample * image_size;
  const real *keys = images->keys ? images->keys + sample % images->key_samples * image_size : NULL;
  // Windows before this one end in the image, with room for whole vectors there and in the result.
  int64_t travel = pixels_with_room(slide.extent, channels) + slide.before - slide.size;
  int64_t inner_end = gann_min(travel < 0 || slide.adaptive_windows ? 0 : travel / slide.stride + 1,
                               pixels_with_room(windows, channels));

  for (int64_t column = 0, count = 0; column < windows; column += count) {
    gann_pool_window columns = gann_window_span(slide, column);
    count = columns.start >= 0 && column < inner_end ? inner_end - column : 1;
    int64_t from = rows.first * row_stride + columns.first * channels;
    int64_t to = ((sample * images->small_height + row) * windows + column) * channels;
    int64_t cells =
        gann_window_cells(call.kind, call.rows, row) * gann_window_cells(call.kind, slide, column);
    window_run run = {.out = images->small + to,
                      .winners = images->winners ? images->winners + to : NULL,
                      .x = x + from,
                      .keys = keys ? keys + from : NULL,
                      .count = count,
                      .step = slide.stride * channels,
                      .scale = gann_pool_selects(call.kind) ? 0 : 1 / (real)cells};
    patch p = {.height = rows.end - rows.first,
               .width = columns.end - columns.first,
               .row_stride = row_stride,
               .channels = channels,
               .first_cell =
                   (real)((rows.first - rows.start) * slide.size + columns.first - columns.start),
               .cells_per_row = (real)slide.size,
               .lanes = column < inner_end ? LANES : gann_min(channels, LANES),
               .ahead = prefetch_distance(gann_max(call.rows.stride, 1) * row_stride)};
    if (p.height == 2 && p.width == 2 && p.lanes == LANES && !run.keys)
      pool_run(run, p); // the usual window, unrolled
    else
      pool_run(run, p);
  }
}

static pool_images images_of(const gann_pool_call *call, const gann_tensor *small,
                             const gann_tensor *winners, const gann_tensor *large) {
  return (pool_images){.call = *call,
                       .samples = small->shape.sizes[0],
                       .small_height = small->shape.sizes[1],
                       .small_width = small->shape.sizes[2],
                       .channels = small->shape.sizes[3],
                       .small = gann_data(small),
                       .winners = winners ? gann_data(winners) : NULL,
                       .large = gann_data(large)};
}

static void pool_rows(const pool_images *images, int64_t rows, int64_t part, int64_t parts) {
  for (int64_t row = rows * part / parts; row < rows * (part + 1) / parts; row++)
    pool_row(images, row / images->small_height, row % images->small_height);
}

// A thread takes the same rows of each blade, as it does in a convolution.
static gann_status forward(const gann_tensor *out, const gann_tensor *winners,
                           const gann_pool_call *call, const gann_tensor *x,
                           const gann_tensor *keys) {
  pool_images images = images_of(call, out, winners, x);
  images.keys = keys ? gann_data(keys) : NULL;
  images.key_samples = keys ? keys->shape.sizes[0] : 0;
  int64_t rows = out->shape.sizes[0] * images.small_height, blades = gann_max(call->blades, 1);
  int threads = gann_threads_for(gann_numel(x));
  GANN_PARALLEL_FOR(threads, n, threads * blades,
                    pool_rows(&images, rows, n % blades * threads + n / blades, threads * blades));
  return GANN_OK;
}

// The windows over one cell of an axis.
typedef struct cover {
  int64_t cell, first, count;
} cover;

static cover cover_of(gann_slide slide, int64_t windows, int64_t cell) {
  gann_pool_window over = gann_windows_over(slide, windows, cell);
  return (cover){cell, over.first, gann_max(over.end - over.first, 0)};
}

// Where the cell lies in the i-th window over it.
GANN_INLINE int64_t place_in(gann_slide slide, cover over, int64_t i) {
  return over.cell - gann_window_span(slide, over.first + i).start;
}

// What is the same for every row of the backward pass.
typedef struct gather_tables {
  const cover *columns;
  const real *row_shares, *column_shares; // the factors of each window's share of an average
} gather_tables;

// One pixel's gradient is the sum of its shares in the windows over it. `at` is the first window's.
GANN_INLINE void gather_pixel(real *out, const pool_images *images, const gather_tables *tables,
                              int64_t at, cover rows, cover columns, int64_t lanes,
                              int64_t lanes_out) {
  const gann_pool_call *call = &images->call;
  int64_t channels = images->channels;
  for (int64_t vector = 0; vector < vectors_per_pixel(channels); vector++) {
    int64_t c = first_channel_of(vector, channels);
    vec sum = {0};
    for (int64_t i = 0; i < rows.count; i++)
      for (int64_t j = 0; j < columns.count; j++) {
        int64_t window = at + (i * images->small_width + j) * channels + c;
        vec grad = vec_load_up_to(images->small + window, lanes);
        if (images->winners) {
          real cell = (real)(place_in(call->rows, rows, i) * call->columns.size +
                             place_in(call->columns, columns, j));
          sum += (vec)((vec_load_up_to(images->winners + window, lanes) == cell) & (vec_mask)grad);
        } else {
          sum += grad *
                 (tables->row_shares[rows.first + i] * tables->column_shares[columns.first + j]);
        }
      }
    vec_store_up_to(out + c, sum, lanes_out);
  }
}

// Where one row of windows lies side by side over this row, each hands its gradient straight to its
// `width` cells. Does the first `count` windows.
GANN_INLINE void spread_windows(real *out, const pool_images *images, int64_t at, int64_t count,
                                int64_t width, real first_cell, real share) {
  int64_t channels = images->channels;
  const real *grads = images->small + at, *winners = images->winners ? images->winners + at : NULL;
  for (int64_t window = 0; window < count * channels; window += channels)
    for (int64_t vector = 0; vector < vectors_per_pixel(channels); vector++) {
      int64_t c = first_channel_of(vector, channels);
      vec grad = vec_load(grads + window + c);
      vec place = winners ? vec_load(winners + window + c) - first_cell : (vec){0};
      for (int64_t cell = 0; cell < width; cell++, place -= 1)
        vec_store(out + window * width + cell * channels + c,
                  winners ? (vec)((place == 0) & (vec_mask)grad) : grad * share);
    }
}

static void backward_row(pool_images images, gather_tables tables, int64_t sample, int64_t row,
                         bool continues) {
  gann_slide slide = images.call.columns;
  int64_t channels = images.channels, width = slide.extent, column = 0;
  real *out = images.large + (sample * images.call.rows.extent + row) * width * channels;
  cover rows = cover_of(images.call.rows, images.small_height, row);
  int64_t row_at = (sample * images.small_height + rows.first) * images.small_width * channels;
  // Whole vectors may be read unless these windows are the last of all, and may be written to the
  // end of the row if this thread continues with the next.
  int64_t rows_left = (images.samples - sample) * images.small_height - rows.first - rows.count;
  int64_t lanes =
      whole_vector_fits(rows_left * images.small_width + 1, channels) ? LANES : channels;
  int64_t room = gann_min(pixels_with_room(continues ? 2 * width : width, channels), width);

  if (rows.count == 1 && slide.size == slide.stride && slide.before == 0 && lanes == LANES) {
    int64_t count = room / slide.size;
    real first_cell = (real)(place_in(images.call.rows, rows, 0) * slide.size);
    real share = tables.row_shares[rows.first] * tables.column_shares[0];
    if (slide.size == 2)
      spread_windows(out, &images, row_at, count, 2, first_cell, share);
    else
      spread_windows(out, &images, row_at, count, slide.size, first_cell, share);
    column = count * slide.size;
  }
  for (; column < width; column++) {
    cover columns = tables.columns[column];
    gather_pixel(out + column * channels, &images, &tables, row_at + columns.first * channels, rows,
                 columns, lanes, column < room ? LANES : channels);
  }
}

static gann_status backward(const gann_tensor *grad_x, const gann_pool_call *call,
                            const gann_tensor *grad, const gann_tensor *winners) {
  pool_images images = images_of(call, grad, winners, grad_x);
  GANN_AUTO_FREE cover *columns = NULL;
  GANN_AUTO_FREE real *row_shares = NULL, *column_shares = NULL;
  GANN_ALLOC(columns, call->columns.extent);
  GANN_ALLOC(row_shares, images.small_height);
  GANN_ALLOC(column_shares, images.small_width);
  for (int64_t column = 0; column < call->columns.extent; column++)
    columns[column] = cover_of(call->columns, images.small_width, column);
  for (int64_t i = 0; i < images.small_height; i++)
    row_shares[i] = 1 / (real)gann_window_cells(call->kind, call->rows, i);
  for (int64_t j = 0; j < images.small_width; j++)
    column_shares[j] = 1 / (real)gann_window_cells(call->kind, call->columns, j);

  gather_tables tables = {columns, row_shares, column_shares};
  int64_t height = call->rows.extent, rows = grad_x->shape.sizes[0] * height;
  int parts = gann_threads_for(gann_numel(grad_x));
#pragma omp parallel for num_threads(gann_team(parts))
  for (int part = 0; part < parts; part++)
    for (int64_t row = rows * part / parts, end = rows * (part + 1) / parts; row < end; row++)
      backward_row(images, tables, row / height, row % height, row + 1 < end);
  return GANN_OK;
}

const gann_pool_passes GANN_VARIANT(gann_pool_passes) = {forward, backward};
