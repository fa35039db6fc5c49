// The steps of an LSTM or a GRU, on the algebra's reduced scheme.
//
// The weight's forms are packed once for all steps, in a panel for each run of units. A step
// multiplies an operand's forms by each panel, mixes the products into blades, applies the gates
// while they are in cache, and mixes the result into the next step's operand. Going forward the
// operand is h; going backward it is the gates' gradient. Within a panel or an operand, the gates
// of each vector of units lie together.
//
// Threads either take rows of the batch and never wait, or take panels and meet after each step.
#include <omp.h>

#include "core/memory.h"
#include "cpu/box.h"
#include "cpu/sequence/kernels.h"
#include "cpu/simd/vec_functions.h"

#define GANN_CELL_FORMULA GANN_INLINE
typedef vec gann_unit;
GANN_INLINE vec gann_cell_sigmoid(vec x) { return vec_sigmoid(x); }
GANN_INLINE vec gann_cell_tanh(vec x) { return vec_tanh(x); }

#include "cpu/linear/engine.h"
#include "cpu/linear/packing.h"
#include "cpu/members.h"
#include "nn/cell_formulas.h"

enum {
  ROWS = 48,                       // that are multiplied by a panel at once
  DEPTH = 128,                     // keeps a panel's rows in the first-level cache
  CACHED_WEIGHT_BYTES = 512 << 10, // every thread can keep this much in its own cache
};

typedef struct job {
  gann_recurrence call;
  bool backward;
  int64_t blades, gates, vectors; // of units
  gann_plan_role roles[GANN_ROLES];
  gann_role operand_role, result_role;
  int64_t panels, panel_vectors; // how many panels, and the vectors of units in each
  int64_t depth, columns;        // of a panel
  int64_t pitch, form_stride;    // of an operand
  const real *weights;           // (panels, forms, depth, columns)
  real *operands[2];             // (forms, batch, pitch), for even and odd steps
  real *scratch;
  int64_t scratch_size; // for each thread
  bool splits_panels;
  const int64_t *lengths;
  const real *bias;
  real *y, *h, *c, *gate_values, *previous, *memory, *grad_input, *grad_hidden;
} job;

static real *data_of(const gann_tensor *x_or_null) {
  return x_or_null ? gann_data(x_or_null) : NULL;
}

static gann_span vectors_of(const job *j, int64_t panel) {
  return (gann_span){panel * j->panel_vectors,
                     gann_min(j->vectors, (panel + 1) * j->panel_vectors)};
}

static void pack_panel(const job *j, real *panels, int64_t panel, real *scratch) {
  const gann_plan_role *role = &j->roles[GANN_ROLE_W];
  const int64_t units = j->call.units, size = j->depth * j->columns;
  const int64_t first = panel * j->panel_vectors * LANES;
  real *forms = panels + panel * role->forms * size, *blades = role->mixed ? scratch : forms;
  if (units % LANES) memset(blades, 0, j->blades * size * sizeof(real));
  // A box is (units of h, lanes, gates).
  const gann_span vectors = j->backward ? (gann_span){0, j->vectors} : vectors_of(j, panel);
  for (int64_t blade = 0; blade < j->blades; blade++) {
    for (int64_t v = vectors.first; v < vectors.end; v++) {
      real *source =
          (real *)gann_data(j->call.weight) + (blade * j->gates * units + v * LANES) * units;
      gann_box from = {(char *)source, {1, units, units * units}, sizeof(real)};
      gann_box to = {(char *)(blades + blade * size), {j->columns, 1, LANES}, sizeof(real)};
      int64_t sizes[] = {units, gann_min(LANES, units - v * LANES), j->gates};
      if (j->backward) {
        from.data = (char *)(source + first);
        to = (gann_box){to.data + v * j->gates * LANES * j->columns * sizeof(real),
                        {1, j->columns, LANES * j->columns},
                        sizeof(real)};
        sizes[0] = gann_min(j->columns, units - first);
      }
      gann_move_box(&to, &from, sizes);
    }
  }
  if (role->mixed)
    GANN_VARIANT(gann_spread)(role, (blocked){forms, size}, (blocked){blades, size}, size);
}

static void pack_share(const job *j, real *panels, team everyone, real *scratch) {
  const gann_span mine = share_of(everyone, (gann_span){0, j->panels});
  for (int64_t panel = mine.first; panel < mine.end; panel++) pack_panel(j, panels, panel, scratch);
}

static gann_status make_panels(gann_tensor *out, const gann_tensor *weight, const void *context) {
  const job *j = context;
  const gann_plan_role *role = &j->roles[GANN_ROLE_W];
  GANN_TRY(gann_new(out, weight, GANN_SHAPE(j->panels, role->forms, j->depth, j->columns)));
  const int threads = gann_threads_for(gann_numel(out) / 4);
  const int64_t size = role->mixed ? j->blades * j->depth * j->columns : 0;
  GANN_AUTO_FREE real *scratch = NULL;
  GANN_ALLOC(scratch, threads * size);
  GANN_PARALLEL_FOR(threads, i, threads,
                    pack_share(j, gann_data(out), (team){(int)i, threads}, scratch + i * size));
  return GANN_OK;
}

// The panels are kept until the weight changes, since generation takes one step a call.
static gann_status pack_weight(gann_tensor *out, const job *j) {
  const gann_convolution product = {
      .algebra = j->call.algebra, .inputs = j->call.units, .outputs = j->gates * j->call.units};
  const packing how = {make_panels, &product, {j->backward, j->columns}};
  return GANN_VARIANT(gann_packed_weight)(out, j->call.weight, &how, j);
}

// Some rows of one panel at one step.
typedef struct patch {
  int64_t step, next_step, panel;
  gann_span rows;
  real *products; // (blades, ROWS, columns)
  real *staging;  // one row of the next operand, as blades
  real *next;     // the next operand
} patch;

// Leaves the products with the operand in `p->products`, which is followed by room for their forms.
static void multiply(const job *j, const patch *p, const real *operand) {
  const gann_plan_role *role = &j->roles[j->result_role];
  const int64_t size = j->depth * j->columns, stride = ROWS * j->columns;
  const gann_span vectors = vectors_of(j, p->panel);
  const int64_t columns = j->backward ? (vectors.end - vectors.first) * LANES : j->columns;
  const real *panel = j->weights + p->panel * j->roles[GANN_ROLE_W].forms * size;
  real *forms = role->mixed ? p->products + j->blades * stride : p->products;
  tile_term terms[GANN_MAX_BLADES];
  tile_product product = {.rows = p->rows.end - p->rows.first,
                          .a_row_stride = j->pitch,
                          .a_depth_stride = 1,
                          .b_stride = j->columns,
                          .c_stride = j->columns,
                          .terms = terms};
  for (int form = 0; form < role->forms; form++) {
    product.term_count = role->starts[form + 1] - role->starts[form];
    for (int n = 0; n < product.term_count; n++) {
      const int16_t *pair = role->products[role->starts[form] + n].form;
      terms[n] = (tile_term){pair[j->operand_role] * j->form_stride, pair[GANN_ROLE_W] * size};
    }
    for (int64_t k = 0; k < j->depth; k += DEPTH) {
      product.depth = gann_min(DEPTH, j->depth - k);
      product.accumulate = k > 0;
      for (int64_t column = 0; column < columns; column += TILE_COLUMNS) {
        product.vectors = (int)gann_min(TILE_VECTORS, (columns - column) / LANES);
        tile_multiply(&product, forms + form * stride + column,
                      operand + p->rows.first * j->pitch + k, panel + k * j->columns + column);
      }
    }
  }
  if (!role->mixed) return;
  GANN_VARIANT(gann_collect)
  (role, (blocked){p->products, stride}, (blocked){forms, stride}, product.rows * j->columns);
}

// Where to write `length` elements of a blade of the next operand; `publish` follows the last
// blade.
GANN_INLINE real *operand_at(const job *j, const patch *p, int64_t blade, int64_t place,
                             int64_t length) {
  return j->roles[j->operand_role].mixed ? p->staging + blade * length
                                         : p->next + blade * j->form_stride + place;
}

GANN_INLINE void publish(const job *j, const patch *p, int64_t place, int64_t length) {
  const gann_plan_role *role = &j->roles[j->operand_role];
  if (!role->mixed) return;
  GANN_VARIANT(gann_spread)
  (role, (blocked){p->next + place, j->form_stride}, (blocked){p->staging, length}, length);
}

// Where one blade of one row has a vector of units, in each kind of array.
typedef struct places {
  int64_t lanes, state, output, saved, gate;
  int64_t ahead; // from `saved` to the same at the next step
} places;

GANN_INLINE places places_of(const job *j, const patch *p, int64_t blade, int64_t row, int64_t v) {
  const int64_t units = j->call.units, batch = j->call.batch, steps = j->call.steps;
  const int64_t unit = v * LANES, cell = (blade * steps + p->step) * batch + row;
  return (places){.lanes = units - unit,
                  .state = (blade * batch + row) * units + unit,
                  .output = ((blade * batch + row) * steps + p->step) * units + unit,
                  .saved = cell * units + unit,
                  .gate = cell * j->gates * units + unit,
                  .ahead = (p->next_step - p->step) * batch * units};
}

// Steps read each array in short runs, which the hardware does not foresee.
GANN_INLINE void fetch(const real *address) { __builtin_prefetch(address, 0, 2); }

GANN_INLINE bool is_active(const job *j, const patch *p, int64_t row) {
  return !j->lengths || p->step < j->lengths[row];
}

GANN_INLINE real *products_of(const job *j, const patch *p, int64_t blade, int64_t row) {
  return p->products + (blade * ROWS + row - p->rows.first) * j->columns;
}

// Leaves an LSTM's output gate in place of the row's products.
GANN_INLINE void update(const job *j, const patch *p, gann_cell cell, int64_t blade, int64_t row) {
  const int64_t units = j->call.units, gates = gann_gate_count(cell), v = p->panel;
  const places at = places_of(j, p, blade, row, v);
  real *products = products_of(j, p, blade, row);
  vec h = vec_load_up_to(j->h + at.state, at.lanes), c = {0};
  if (j->previous) vec_store_up_to(j->previous + at.saved, h, at.lanes);
  if (!is_active(j, p, row)) return;
  vec values[GANN_MAX_GATES], hidden[GANN_MAX_GATES];
  GANN_UNROLL for (int64_t g = 0; g < gates; g++) {
    fetch(j->gate_values + at.gate + g * units + at.ahead * gates);
    values[g] = vec_load_up_to(j->gate_values + at.gate + g * units, at.lanes);
    hidden[g] = vec_load(products + g * LANES);
    if (j->bias)
      hidden[g] += vec_load_up_to(j->bias + (blade * gates + g) * units + v * LANES, at.lanes);
  }
  if (cell == GANN_LSTM) c = vec_load_up_to(j->c + at.state, at.lanes);
  const vec memory = gann_cell_update(cell, values, hidden, &h, &c);
  vec_store_up_to((cell == GANN_LSTM ? j->c : j->h) + at.state, cell == GANN_LSTM ? c : h,
                  at.lanes);
  if (cell == GANN_LSTM) vec_store(products, values[3]);
  if (!j->memory) return;
  fetch(j->memory + at.saved + at.ahead);
  fetch(j->previous + at.saved + at.ahead);
  vec_store_up_to(j->memory + at.saved, memory, at.lanes);
  GANN_UNROLL for (int64_t g = 0; g < gates; g++) {
    vec_store_up_to(j->gate_values + at.gate + g * units, values[g], at.lanes);
  }
}

// Writes h to the output and to the next operand.
GANN_INLINE void emit(const job *j, const patch *p, gann_cell cell, int64_t blade, int64_t row) {
  const places at = places_of(j, p, blade, row, p->panel);
  const bool active = is_active(j, p, row);
  vec h = vec_load_up_to(j->h + at.state, at.lanes);
  if (cell == GANN_LSTM && active) {
    h = gann_lstm_output(vec_load(products_of(j, p, blade, row)),
                         vec_load_up_to(j->c + at.state, at.lanes));
    vec_store_up_to(j->h + at.state, h, at.lanes);
  }
  fetch(j->y + at.output + (p->next_step - p->step) * j->call.units);
  vec_store_up_to(j->y + at.output, active ? h : (vec){0}, at.lanes);
  vec_store(operand_at(j, p, blade, row * j->pitch + p->panel * LANES, LANES), h);
}

// Two passes, since an LSTM's whole chain of functions is too long for rows to overlap in time.
GANN_INLINE void advance(const job *j, const patch *p, gann_cell cell) {
  for (int64_t blade = 0; blade < j->blades; blade++)
    for (int64_t row = p->rows.first; row < p->rows.end; row++) update(j, p, cell, blade, row);
  for (int64_t row = p->rows.first; row < p->rows.end; row++) {
    for (int64_t blade = 0; blade < j->blades; blade++) emit(j, p, cell, blade, row);
    publish(j, p, row * j->pitch + p->panel * LANES, LANES);
  }
}

// At a step of -1, only adds the products to h's gradient.
GANN_INLINE void retreat(const job *j, const patch *p, gann_cell cell, int64_t row, int64_t v) {
  const int64_t units = j->call.units, gates = gann_gate_count(cell);
  const int64_t place = row * j->pitch + v * gates * LANES;
  const bool active = p->step >= 0 && is_active(j, p, row);
  for (int64_t blade = 0; blade < j->blades; blade++) {
    const places at = places_of(j, p, blade, row, v);
    const real *products = products_of(j, p, blade, row);
    vec dh = vec_load_up_to(j->h + at.state, at.lanes), dc = {0}, previous = {0};
    dh += vec_load(products + (v - p->panel * j->panel_vectors) * LANES);
    vec input[GANN_MAX_GATES] = {0}, hidden[GANN_MAX_GATES] = {0}, values[GANN_MAX_GATES];
    if (active) {
      GANN_UNROLL for (int64_t g = 0; g < gates; g++) {
        fetch(j->gate_values + at.gate + g * units + at.ahead * gates);
        values[g] = vec_load_up_to(j->gate_values + at.gate + g * units, at.lanes);
      }
      if (j->y) {
        fetch(j->y + at.output + (p->next_step - p->step) * units);
        dh += vec_load_up_to(j->y + at.output, at.lanes);
      }
      fetch(j->memory + at.saved + at.ahead);
      if (cell == GANN_GRU) fetch(j->previous + at.saved + at.ahead);
      if (cell == GANN_GRU) previous = vec_load_up_to(j->previous + at.saved, at.lanes);
      if (cell == GANN_LSTM) dc = vec_load_up_to(j->c + at.state, at.lanes);
      gann_cell_step_backward(cell, input, hidden, &dh, &dc, values, previous,
                              vec_load_up_to(j->memory + at.saved, at.lanes));
      if (cell == GANN_LSTM) vec_store_up_to(j->c + at.state, dc, at.lanes);
    }
    vec_store_up_to(j->h + at.state, dh, at.lanes);
    if (p->step < 0) continue;
    GANN_UNROLL for (int64_t g = 0; g < gates; g++) {
      const int64_t gate = at.gate + g * units;
      fetch(j->grad_input + gate + at.ahead * gates);
      vec_store_up_to(j->grad_input + gate, input[g], at.lanes);
      if (cell == GANN_GRU) fetch(j->grad_hidden + gate + at.ahead * gates);
      if (cell == GANN_GRU) vec_store_up_to(j->grad_hidden + gate, hidden[g], at.lanes);
      vec_store(operand_at(j, p, blade, place, gates * LANES) + g * LANES, hidden[g]);
    }
  }
  if (p->step >= 0) publish(j, p, place, gates * LANES);
}

GANN_INLINE void apply_gates(const job *j, const patch *p, gann_cell cell) {
  if (!j->backward) advance(j, p, cell);
  const gann_span vectors = vectors_of(j, p->panel);
  for (int64_t row = p->rows.first; j->backward && row < p->rows.end; row++)
    for (int64_t v = vectors.first; v < vectors.end; v++) retreat(j, p, cell, row, v);
}

// Makes the first operand from the first state.
static void publish_state(const job *j, const patch *p, gann_span panels, gann_span rows) {
  for (int64_t row = rows.first; row < rows.end; row++) {
    for (int64_t v = panels.first; v < panels.end; v++) {
      for (int64_t blade = 0; blade < j->blades; blade++) {
        const places at = places_of(j, p, blade, row, v);
        vec_store(operand_at(j, p, blade, row * j->pitch + v * LANES, LANES),
                  vec_load_up_to(j->h + at.state, at.lanes));
      }
      publish(j, p, row * j->pitch + v * LANES, LANES);
    }
  }
}

// The step that comes after `done` others, or -1.
static int64_t step_after(const job *j, int64_t done) {
  if (done >= j->call.steps) return -1;
  return j->call.reverse != j->backward ? j->call.steps - 1 - done : done;
}

static void run_steps(const job *shared, team everyone) {
  const job own = *shared, *j = &own; // which stores cannot change
  const team alone = {0, 1}, panel_team = j->splits_panels ? everyone : alone;
  const gann_span panels = share_of(panel_team, (gann_span){0, j->panels});
  const gann_span rows =
      share_of(j->splits_panels ? alone : everyone, (gann_span){0, j->call.batch});
  real *scratch = j->scratch + everyone.member * j->scratch_size;
  patch p = {.staging = scratch,
             .products = scratch + j->blades * j->gates * LANES,
             .next = j->operands[0]};
  const bool starts_with_product = !j->backward && !j->call.starts_at_zero;
  const int64_t rounds = j->call.steps + (j->backward && !j->call.starts_at_zero);
  if (starts_with_product) publish_state(j, &p, panels, rows);
  wait_for(panel_team);

  const int64_t count = rows.end - rows.first, chunks = gann_ceil_div(count, ROWS);
  for (int64_t done = 0; done < rounds; done++) {
    p.step = step_after(j, done);
    p.next_step = step_after(j, gann_min(done + 1, j->call.steps - 1));
    p.next = j->operands[(done + 1) % 2];
    for (int64_t n = 0; n < panels.end - panels.first; n++) {
      // Each step starts with the panels that the last one left in cache.
      p.panel = done % 2 ? panels.first + n : panels.end - 1 - n;
      for (int64_t chunk = 0; chunk < chunks; chunk++) {
        p.rows = gann_share(rows, (int)chunk, (int)chunks);
        if (done > 0 || starts_with_product)
          multiply(j, &p, j->operands[done % 2]);
        else
          memset(p.products, 0, j->blades * ROWS * j->columns * sizeof(real));
        if (j->call.cell == GANN_LSTM)
          apply_gates(j, &p, GANN_LSTM);
        else
          apply_gates(j, &p, GANN_GRU);
      }
    }
    wait_for(panel_team);
  }
}

// Chooses how threads divide the work and how wide the panels are, and returns the number of
// threads.
static int divide_work(job *j) {
  const int64_t batch = j->call.batch, matrix = j->gates * j->vectors * j->call.units;
  const int64_t step_work = j->call.algebra->reduced_scheme->product_count * matrix * (batch + 3);
  const int by_rows = (int)gann_min(gann_threads_for(step_work * j->call.steps), batch);
  const int by_panels = (int)gann_min(gann_threads_for(4 * step_work), j->vectors);
  const bool is_cached =
      j->roles[GANN_ROLE_W].forms * matrix * (int64_t)sizeof(vec) <= CACHED_WEIGHT_BYTES;
  j->splits_panels = by_panels >= by_rows && (!is_cached || batch < (int64_t)TILE_ROWS * by_rows);
  const int64_t share = gann_ceil_div(j->vectors, j->splits_panels ? by_panels : 1);
  j->panel_vectors = j->backward ? gann_ceil_div(share, gann_ceil_div(share, TILE_VECTORS)) : 1;
  return j->splits_panels ? by_panels : by_rows;
}

static gann_status run(job *j, const gann_recurrence *call) {
  GANN_AUTO_FREE void *tables = NULL;
  GANN_TRY(gann_read_scheme(j->roles, &tables, call->algebra->reduced_scheme, false));
  j->call = *call;
  j->blades = call->algebra->blades;
  j->gates = gann_gate_count(call->cell);
  j->vectors = gann_ceil_div(call->units, LANES);
  j->operand_role = j->backward ? GANN_ROLE_Y : GANN_ROLE_X;
  j->result_role = j->backward ? GANN_ROLE_X : GANN_ROLE_Y;
  j->lengths = call->lengths ? gann_data(call->lengths) : NULL;
  j->bias = data_of(call->bias), j->h = gann_data(call->h), j->c = data_of(call->c);
  j->gate_values = gann_data(call->gates);
  j->previous = data_of(call->previous), j->memory = data_of(call->memory);

  const int threads = gann_team(divide_work(j));
  j->panels = gann_ceil_div(j->vectors, j->panel_vectors);
  j->depth = j->backward ? j->gates * j->vectors * LANES : call->units;
  j->columns = (j->backward ? j->panel_vectors : j->gates) * LANES;
  j->pitch = gann_round_up(j->depth, LANES) + LANES; // so rows fall in different cache sets
  j->form_stride = call->batch * j->pitch;
  const int64_t products = (j->blades + j->roles[j->result_role].forms) * ROWS * j->columns;
  j->scratch_size = j->blades * j->gates * LANES + products;
  const int64_t operand = j->roles[j->operand_role].forms * j->form_stride;
  GANN_AUTO_FREE real *memory = NULL;
  GANN_ALLOC(memory, 2 * operand + threads * j->scratch_size);
  j->operands[0] = memory, j->operands[1] = memory + operand, j->scratch = memory + 2 * operand;
  GANN_AUTO gann_tensor weights = {0};
  if (call->steps > 1 || !call->starts_at_zero) {
    GANN_TRY(pack_weight(&weights, j));
    j->weights = gann_data(&weights);
  }

  if (threads == 1) {
    run_steps(j, (team){0, 1});
    return GANN_OK;
  }
#pragma omp parallel num_threads(threads)
  run_steps(j, (team){omp_get_thread_num(), omp_get_num_threads()});
  return GANN_OK;
}

static gann_status forward(const gann_tensor *y, const gann_recurrence *call) {
  return run(&(job){.y = gann_data(y)}, call);
}

static gann_status backward(const gann_gate_grads *grads, const gann_recurrence *call,
                            const gann_tensor *grad_y_or_null) {
  return run(&(job){.backward = true,
                    .y = data_of(grad_y_or_null),
                    .grad_input = gann_data(grads->input),
                    .grad_hidden = data_of(grads->hidden)},
             call);
}

const gann_recurrent_kernels GANN_VARIANT(gann_recurrent_kernels) = {forward, backward};
