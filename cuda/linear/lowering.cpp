#include "cuda/linear/lowering.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <stdlib.h>
#include <string>
#include <vector>

namespace gann::linear {
namespace {

using Blades = std::vector<float>; // a factor for each

struct Form {
  Slot slot;
  Blades blades;
};

// The part of each form of x and then of y. Forms that a product joins take the same label.
std::vector<int> label_parts(const gann_scheme *scheme) {
  int x_count = scheme->forms[GANN_ROLE_X];
  std::vector<int> labels(x_count + scheme->forms[GANN_ROLE_Y]);
  for (size_t form = 0; form < labels.size(); form++) labels[form] = form;
  for (int n = 0; n < scheme->product_count; n++) {
    const int16_t *form = scheme->products[n].form;
    int kept = labels[form[GANN_ROLE_X]], dropped = labels[x_count + form[GANN_ROLE_Y]];
    std::ranges::replace(labels, dropped, kept);
  }
  std::map<int, int> parts;
  for (int &label : labels) label = parts.emplace(label, parts.size()).first->second;
  return labels;
}

// A scheme's forms in their slots. The parts of a Kronecker product are all alike.
struct Forms {
  std::vector<Form> of[GANN_ROLES];
  int parts, x_forms, y_forms;

  Forms(const gann_convolution *conv, bool reduced) {
    const gann_scheme *scheme = reduced ? gann_conv_scheme(conv) : gann_conv_table_scheme(conv);
    gann_role roles[] = {GANN_ROLE_X, GANN_ROLE_W, GANN_ROLE_Y}; // in the scheme
    if (conv->adjoint) std::swap(roles[GANN_ROLE_X], roles[GANN_ROLE_Y]);
    auto blades_of = [&](gann_role role, int form) {
      int count = scheme->blades[roles[role]];
      const float *first = scheme->mixes[roles[role]] + form * count;
      return Blades(first, first + count);
    };

    std::vector<int> labels = label_parts(scheme);
    if (!reduced) std::ranges::fill(labels, 0);
    parts = 1 + std::ranges::max(labels);
    for (gann_role role : {GANN_ROLE_X, GANN_ROLE_Y}) {
      int first = roles[role] == GANN_ROLE_X ? 0 : scheme->forms[GANN_ROLE_X];
      std::vector<int> filled(parts);
      for (int form = 0; form < scheme->forms[roles[role]]; form++) {
        Slot slot = {labels[first + form], 0, 0};
        (role == GANN_ROLE_X ? slot.x_form : slot.y_form) = filled[slot.part]++;
        of[role].push_back({slot, blades_of(role, form)});
      }
    }
    x_forms = of[GANN_ROLE_X].size() / parts;
    y_forms = of[GANN_ROLE_Y].size() / parts;

    // Where a degenerate algebra has no product, the weight stays zero.
    for (int i = 0; i < parts * y_forms * x_forms; i++)
      of[GANN_ROLE_W].push_back({{i / x_forms / y_forms, i / x_forms % y_forms, i % x_forms},
                                 Blades(conv->algebra->blades)});
    for (int n = 0; n < scheme->product_count; n++) {
      const int16_t *form = scheme->products[n].form;
      Slot x = of[GANN_ROLE_X][form[roles[GANN_ROLE_X]]].slot;
      Slot y = of[GANN_ROLE_Y][form[roles[GANN_ROLE_Y]]].slot;
      of[GANN_ROLE_W][(x.part * y_forms + y.y_form) * x_forms + x.x_form].blades =
          blades_of(GANN_ROLE_W, form[GANN_ROLE_W]);
    }
  }
};

template <typename T> gann_status keep_on_device(const T **out, const std::vector<T> &items) {
  void *block = nullptr;
  GANN_TRY(allocate_for_good(&block, items.size() * sizeof(T)));
  *out = static_cast<const T *>(block);
  return upload(block, items.data(), items.size() * sizeof(T));
}

gann_status make_mix(Mix *mix, const std::vector<Form> &forms, bool to_forms) {
  int form_count = forms.size(), blade_count = forms[0].blades.size();
  std::vector<Mix::Row> rows(to_forms ? form_count : blade_count);
  std::vector<Mix::Term> terms;
  for (int row = 0; row < int(rows.size()); row++) {
    rows[row].first_term = terms.size();
    for (int column = 0; column < (to_forms ? blade_count : form_count); column++) {
      const Form &form = forms[to_forms ? row : column];
      Slot blade = {to_forms ? column : row, 0, 0};
      rows[row].slot = to_forms ? form.slot : blade;
      if (float factor = form.blades[blade.part])
        terms.push_back({to_forms ? blade : form.slot, factor});
    }
    rows[row].end_term = terms.size();
  }
  mix->row_count = rows.size();
  mix->is_identity = form_count == 1 && forms[0].blades == Blades{1};
  GANN_TRY(keep_on_device(&mix->rows, rows));
  return keep_on_device(&mix->terms, terms);
}

// A reduced scheme leaves a blade's rounding error, about 1e-7 of it, in the other blades. A block
// matrix with zeros turns an infinity into NaN there.
float least_unsafe(const gann_convolution *conv, bool reduced, int term_count) {
  constexpr float LEAST_MARKER = 4096;
  if (reduced) return LEAST_MARKER;
  return term_count < conv->x_blades * conv->y_blades ? INFINITY : 0;
}

gann_status make_lowering(Lowering *lowering, const gann_convolution *conv, bool reduced) {
  Forms forms(conv, reduced);
  std::vector<gann_blade_term> terms(GANN_MAX_BLADE_TERMS);
  int term_count = gann_conv_terms(terms.data(), conv);
  terms.resize(term_count);
  *lowering = {
      forms.parts, forms.x_forms, forms.y_forms, {}, {}, least_unsafe(conv, reduced, term_count),
      nullptr,     term_count};
  GANN_TRY(keep_on_device(&lowering->terms, terms));
  for (int role = 0; role < GANN_ROLES; role++) {
    GANN_TRY(make_mix(&lowering->to_forms[role], forms.of[role], true));
    GANN_TRY(make_mix(&lowering->to_blades[role], forms.of[role], false));
  }
  return GANN_OK;
}

// Cached by the algebra's product table, since a new algebra may take a freed one's address.
gann_status find_lowering(const Lowering **out, const gann_convolution *conv, bool reduced) {
  static std::mutex lock;
  static std::map<std::string, Lowering> known;
  std::string key = {char(conv->x_blades), char(conv->y_blades), conv->adjoint, reduced};
  for (int left = 0, blades = conv->algebra->blades; left < blades; left++)
    key.append(reinterpret_cast<const char *>(conv->algebra->table[left]),
               blades * sizeof(gann_unit_product));
  std::lock_guard guard(lock);
  auto found = known.find(key);
  if (found == known.end()) {
    Lowering made;
    GANN_TRY(make_lowering(&made, conv, reduced));
    found = known.emplace(key, made).first;
  }
  *out = &found->second;
  return GANN_OK;
}

} // namespace

// Fewer products pay once a part is as wide as the narrowest tile of a matrix product. A depthwise
// convolution has no tiles to fill. GANN_CUDA_LOWERING overrides that, to measure it.
gann_status lower(const Lowering **out, const gann_convolution *conv) {
  constexpr int64_t NARROWEST_TILE = 32;
  static const char *const setting = getenv("GANN_CUDA_LOWERING");
  std::string_view forced = setting ? setting : "";
  GANN_CHECK(forced.empty() || forced == "block" || forced == "reduced",
             "GANN_CUDA_LOWERING must be block or reduced, not %s", setting);
  if (conv->x_blades > 1 && conv->y_blades > 1 && forced != "block") {
    GANN_TRY(find_lowering(out, conv, true));
    int64_t width = gann_min((*out)->x_forms * conv->inputs, (*out)->y_forms * conv->outputs);
    bool depthwise = conv->groups > 1 && conv->inputs == 1;
    if (width >= NARROWEST_TILE || depthwise || forced == "reduced") return GANN_OK;
  }
  return find_lowering(out, conv, false);
}

} // namespace gann::linear
