#include "cpu/lines.h"

#include "core/memory.h"
#include "cpu/walk.h"

enum {
  LONG_LINE = 48, // from this length, folding a vector's lanes costs less than transposing
  WIDE_PANEL = 8, // as many lines as fill enough of a vector
  PANEL_ELEMENTS = 2048,
  PANEL_LINES = 16, // a panel across has a multiple of this many lines: the widest vector's lanes
  // Lines that crowd the first or the second level of the cache span this many bytes, and are
  // copied in panels of this size.
  CROWDED_L1_BYTES = 1 << 16,
  CROWDED_L2_BYTES = 1 << 19,
  CROWDED_ELEMENTS = 32768,
};

typedef struct line_plan {
  const gann_line_job *job;
  gann_layout starts; // of the lines; a panel lies along its innermost axis
  int64_t length[GANN_LINE_OPERANDS], step[GANN_LINE_OPERANDS];
  bool across, packed[GANN_LINE_OPERANDS];
  int64_t width, panels_in_row, panels;
  int64_t offset[GANN_LINE_OPERANDS], bytes; // of the copies, within a thread's memory
} line_plan;

// Steps of a large power of two put all of a line's elements in the same few sets of the cache.
static bool crowds_cache(int64_t length, int64_t step_bytes) {
  const int64_t power = step_bytes & -step_bytes;
  if (length > CROWDED_ELEMENTS / PANEL_LINES) return false;
  return (power >= 2048 && length * gann_min(power, 4096) >= CROWDED_L1_BYTES) ||
         (power >= 512 && length * gann_min(power, 65536) >= CROWDED_L2_BYTES);
}

static void plan_panels(line_plan *plan, int threads) {
  const gann_line_job *job = plan->job;
  const gann_walk_axis *lines = &plan->starts.axes[0];
  const int64_t length = plan->length[1];
  bool lies_along = plan->step[1] == 1 || lines->stride[1] != 1;
  plan->across =
      job->form == GANN_ALONG_OR_ACROSS &&
      (lines->size >= WIDE_PANEL ? length < LONG_LINE || !lies_along : lines->size > length);
  plan->width = gann_max(PANEL_ELEMENTS / length, lines->size >= 16 * threads ? 4 : 1);
  const bool crowded =
      plan->across && crowds_cache(length, plan->step[1] * plan->starts.item_size[1]);
  if (crowded) plan->width = gann_min(CROWDED_ELEMENTS / length, 8 * (int64_t)PANEL_LINES);
  // Strided lines are copied several at a time, since they share cache lines.
  if (plan->across || (!lies_along && lines->size >= PANEL_LINES * threads))
    plan->width = gann_round_up(plan->width, PANEL_LINES);
  plan->width = gann_min(plan->width, lines->size);
  plan->panels = plan->panels_in_row = gann_ceil_div(lines->size, plan->width);
  for (int d = 1; d < plan->starts.ndim; d++) plan->panels *= plan->starts.axes[d].size;

  plan->bytes = gann_round_up(job->scratch_bytes, 64);
  for (int t = 0; t < plan->starts.operands; t++) {
    bool contiguous = plan->across ? lines->stride[t] == 1 && !crowded
                                   : plan->step[t] == 1 || plan->length[t] == 1;
    plan->packed[t] = job->form != GANN_ANY_STRIDES && !contiguous;
    plan->offset[t] = plan->bytes;
    if (plan->packed[t])
      plan->bytes += gann_round_up(plan->width * plan->length[t] * plan->starts.item_size[t], 64);
  }
}

static void visit_panel(const line_plan *plan, int64_t index, char *memory) {
  const gann_layout *starts = &plan->starts;
  const int64_t first = index % plan->panels_in_row * plan->width;
  gann_panel panel = {.length = plan->length[1],
                      .width = gann_min(plan->width, starts->axes[0].size - first),
                      .out_length = plan->length[0],
                      .across = plan->across,
                      .dtype = starts->dtype[1],
                      .scratch = memory};
  int64_t offset[GANN_LINE_OPERANDS];
  for (int t = 0; t < GANN_LINE_OPERANDS; t++) offset[t] = first * starts->axes[0].stride[t];
  index /= plan->panels_in_row;
  for (int d = 1; index > 0; index /= starts->axes[d++].size)
    for (int t = 0; t < GANN_LINE_OPERANDS; t++)
      offset[t] += index % starts->axes[d].size * starts->axes[d].stride[t];

  gann_box own[GANN_LINE_OPERANDS];
  for (int t = 0; t < starts->operands; t++) {
    const int64_t item_size = starts->item_size[t], size[] = {plan->length[t], panel.width, 1};
    panel.boxes[t] = own[t] = (gann_box){starts->data[t] + offset[t] * item_size,
                                         {plan->step[t], starts->axes[0].stride[t]},
                                         item_size};
    if (!plan->packed[t]) continue;
    panel.boxes[t] = plan->across
                         ? (gann_box){memory + plan->offset[t], {panel.width, 1}, item_size}
                         : gann_dense_box(memory + plan->offset[t], size, item_size);
    if (t > 0) gann_move_box(&panel.boxes[t], &own[t], size);
  }
  plan->job->visit(&panel, plan->job->context);
  if (plan->packed[0])
    gann_move_box(&own[0], &panel.boxes[0], (int64_t[]){panel.out_length, panel.width, 1});
}

static void visit_part(const line_plan *plan, int64_t part, int64_t parts, char *memory) {
  const int64_t end = plan->panels * (part + 1) / parts;
  for (int64_t index = plan->panels * part / parts; index < end; index++)
    visit_panel(plan, index, memory + part * plan->bytes);
}

gann_status gann_visit_lines(const gann_line_job *job) {
  if (gann_numel(job->x) == 0 || gann_numel(job->out) == 0) return GANN_OK;
  const gann_tensor *tensors[GANN_LINE_OPERANDS] = {job->out, job->x, job->other};
  line_plan plan = {.job = job};
  for (int t = 0; t < GANN_LINE_OPERANDS && tensors[t]; t++) {
    plan.length[t] = tensors[t]->shape.sizes[job->axis];
    plan.step[t] = tensors[t]->strides[job->axis];
  }
  const gann_tensor starts = gann_borrow_narrowed(job->x, job->axis, 0, 1);
  gann_merge_axes(&plan.starts, GANN_OPERANDS(job->out, &starts, job->other), 1);
  gann_lengthen_inner_axis(&plan.starts);
  int threads = gann_threads_for(job->cost * gann_numel(job->x));
  plan_panels(&plan, threads);
  const int parts = (int)gann_min(threads, plan.panels);
  GANN_AUTO_FREE char *memory = NULL;
  GANN_ALLOC(memory, parts * plan.bytes);
  GANN_PARALLEL_FOR(parts, part, parts, visit_part(&plan, part, parts, memory));
  return GANN_OK;
}
