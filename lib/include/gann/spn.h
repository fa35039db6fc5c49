// Sum-product networks. A gann_circuit is a structure without values: every call takes its
// parameter tensors as a list, those of the leaves first and then the logits of the sums.
//
// Data is (rows, features), where NaN is a missing value and discrete values count from 0.
#pragma once

#include "tensor.h"

// Each family's parameters are (features, channels) unless noted.
typedef enum gann_spn_family {
  GANN_SPN_NORMAL,      // mean, log_std
  GANN_SPN_CAUCHY,      // location, log_scale
  GANN_SPN_BINOMIAL,    // logits; `size` trials
  GANN_SPN_POISSON,     // log_rate
  GANN_SPN_GAMMA,       // log_concentration, log_rate
  GANN_SPN_CHI2,        // log_df
  GANN_SPN_BETA,        // log_alpha, log_beta
  GANN_SPN_CATEGORICAL, // logits (features, channels, size)
  // One leaf for each `size` neighbouring features. Its covariance is L L^T: mean, log_std (the
  // diagonal of L), and lower (leaves, channels, size (size - 1) / 2), the rest of L row by row.
  GANN_SPN_MULTIVARIATE_NORMAL,
  GANN_SPN_LOG_NORMAL, // mean, log_std, both of the value's log
  // logits (features, channels, size), and a vector of each feature's size + 1 rising edges
  GANN_SPN_HISTOGRAM,
  GANN_SPN_DISCRETE_LOGISTIC, // location, log_scale; on 0 to size - 1
  GANN_SPN_FAMILY_COUNT
} gann_spn_family;

// The leaves of some neighbouring features.
typedef struct gann_spn_leaves {
  gann_spn_family family;
  int64_t features, channels, size;
  double min_scale; // the floor on a deviation or a scale
  // The family's parameters are followed by a vector (features) of floors, in place of `min_scale`.
  // It is never learned. Gamma and Beta leaves keep to their floors in EM alone.
  bool has_floors;
  // For a family on counts or on positive numbers. Its parameters, ahead of any floors, gain the
  // logits of the chance of an extra zero.
  bool zero_inflated;
  bool whole; // a histogram's edges and values are whole numbers
} gann_spn_leaves;

typedef enum gann_spn_layer_kind {
  GANN_SPN_PRODUCT,       // of `cardinality` neighbouring scopes, channel by channel
  GANN_SPN_CROSS_PRODUCT, // of two neighbouring scopes, for every pair of channels
  GANN_SPN_SUM            // logits (scopes, in_channels, out_channels)
} gann_spn_layer_kind;

typedef struct gann_spn_layer {
  gann_spn_layer_kind kind;
  int64_t scopes, in_channels; // of its input; a product's in_channels may be 0, for any
  int64_t cardinality, out_channels;
  double dropout; // the chance that a sum drops a child
} gann_spn_layer;

typedef struct gann_spn_regions {
  int64_t depth, sums, classes;
  double dropout;
} gann_spn_regions;

typedef struct gann_circuit gann_circuit;

// Leaves followed by layers. Without leaves, the input is the first layer's log-probabilities.
gann_status gann_circuit_of_stack(gann_circuit **out, const gann_spn_leaves *leaves_or_null,
                                  int leaf_count, const gann_spn_layer *layers_or_null,
                                  int layer_count);
// A RAT-SPN (Peharz et al., 2019). Each row of `order`, (repetitions, features), is a permutation
// that is halved `depth` times, and takes an equal share of the leaves' channels. There are logits
// for each level: (repetitions regions, in^2, sums), and last (1, repetitions in^2, classes).
gann_status gann_circuit_of_regions(gann_circuit **out, const gann_spn_leaves *leaves,
                                    int leaf_count, const gann_spn_regions *regions,
                                    const gann_tensor *order);
// A tree with one hidden variable above each feature, whose states are the leaves' channels.
// `parents` is (features), with 0 for the first feature, the root. The logits are the transitions
// of the other features, (features - 1, state, parent's state), and the root's (1, state, 1).
gann_status gann_circuit_of_tree(gann_circuit **out, const gann_spn_leaves *leaves, int leaf_count,
                                 const gann_tensor *parents);
// A tree of regions. Each multiplies its children channel by channel, and mixes the result anew.
// `parents` has the parent of each region, with 0 for the first, the root, and then the region of
// each feature. The logits are (regions - 1, channels, channels) and (1, channels, classes).
gann_status gann_circuit_of_region_tree(gann_circuit **out, const gann_spn_leaves *leaves,
                                        int leaf_count, const gann_tensor *parents,
                                        int64_t classes);
// Circuits over the same features, each of one root channel, under a sum of `channels` channels.
// The parameters are the members' in turn, and then that sum's logits, (members, channels), as a
// vector that is never learned.
gann_status gann_circuit_of_members(gann_circuit **out, const gann_circuit *const *members,
                                    int member_count, int64_t channels);
void gann_circuit_release(gann_circuit *circuit);
// Whether `structure` is the `order` or `parents` that the circuit was made from, unchanged since.
bool gann_circuit_matches(const gann_circuit *circuit, const gann_tensor *structure);

// The `parents` of the spanning tree with the most mutual information (Chow and Liu, 1968). Reads
// x on the host, and sorts a feature with more than 16 values into 16 bins.
gann_status gann_spn_chow_liu(gann_tensor *parents, const gann_tensor *x);

// Describes each column of x for leaves that compute in `dtype`, as float64 (3, features) on the
// CPU: its median, its spread, and the least deviation that its resolution allows.
gann_status gann_spn_measure_columns(gann_tensor *out, const gann_tensor *x, gann_dtype dtype);

// Log-probabilities, (rows, scopes, channels), without the middle axis if there is one scope. Each
// cell of x counts as missing with probability `leaf_dropout`. Differentiable.
gann_status gann_spn_forward(gann_tensor *out, const gann_circuit *circuit,
                             const gann_tensor *const *parameters, int count, const gann_tensor *x,
                             double leaf_dropout);

// The rest need leaves and a root of one scope. They read its channels as a uniform mixture, unless
// the int64 `classes` picks one for all rows, or one for each. All but gann_spn_log_likelihood
// refuse a row of probability zero.

// (rows). Differentiable, as are the next two.
gann_status gann_spn_log_likelihood(gann_tensor *out, const gann_circuit *circuit,
                                    const gann_tensor *const *parameters, int count,
                                    const gann_tensor *x, const gann_tensor *classes_or_null);
// log p(query | evidence), (rows).
gann_status gann_spn_conditional(gann_tensor *out, const gann_circuit *circuit,
                                 const gann_tensor *const *parameters, int count,
                                 const gann_tensor *query, const gann_tensor *evidence,
                                 const gann_tensor *classes_or_null);
// log p(class | x), (rows, channels), from a vector of prior weights, or equal ones.
gann_status gann_spn_classify(gann_tensor *out, const gann_circuit *circuit,
                              const gann_tensor *const *parameters, int count, const gann_tensor *x,
                              const gann_tensor *prior_or_null);
// The log-probability that each missing cell of a row lies in its intervals, times the density of
// the observed cells, (rows). `intervals` is (rows, features, count, 3): a low end and a high end,
// which are both included, and a weight, by which the probabilities of a cell's intervals add up.
gann_status gann_spn_log_probability(gann_tensor *out, const gann_circuit *circuit,
                                     const gann_tensor *const *parameters, int count,
                                     const gann_tensor *x, const gann_tensor *classes_or_null,
                                     const gann_tensor *intervals);
// x with its missing cells drawn from their joint posterior, or set by max-product.
gann_status gann_spn_complete(gann_tensor *out, const gann_circuit *circuit,
                              const gann_tensor *const *parameters, int count, const gann_tensor *x,
                              const gann_tensor *classes_or_null, bool most_probable);
// (rows, features, points): each cell's posterior mass or density at each of a vector of points.
// An observed cell has 1 at its value and 0 elsewhere. The int64 vector `columns` picks features.
gann_status gann_spn_posterior(gann_tensor *out, const gann_circuit *circuit,
                               const gann_tensor *const *parameters, int count,
                               const gann_tensor *x, const gann_tensor *classes_or_null,
                               const gann_tensor *points, const gann_tensor *columns_or_null);
// Each cell's posterior mean and variance, (rows, features).
gann_status gann_spn_moments(gann_tensor *mean, gann_tensor *variance, const gann_circuit *circuit,
                             const gann_tensor *const *parameters, int count, const gann_tensor *x,
                             const gann_tensor *classes_or_null);

// EM works on a packed copy of the parameters, which also holds what the kernels derive from them.
gann_status gann_spn_pack(gann_tensor *packed, const gann_circuit *circuit,
                          const gann_tensor *const *parameters, int count);
// Copies the packed values back into those parameters that are not NULL.
gann_status gann_spn_unpack(const gann_circuit *circuit, const gann_tensor *packed,
                            const gann_tensor *const *parameters, int count);
// EM's first half: a vector of expected statistics, and the rows' log-likelihoods. The statistics
// of several batches under the same parameters add up to those of their union. A row counts as
// often as the vector `weights` says. The root's channels share it in proportion to their
// likelihoods to the power `competition`, which is 1 in exact EM.
gann_status gann_spn_expect(gann_tensor *statistics, gann_tensor *log_likelihoods,
                            const gann_circuit *circuit, const gann_tensor *packed,
                            const gann_tensor *x, const gann_tensor *classes_or_null,
                            const gann_tensor *weights_or_null, double competition);
// EM's second half, in place: moves every distribution the fraction `step` of the way to the one
// that the statistics favour. `smoothing` is a pseudocount; a category whose log-probability is
// below -50 gets none, and so stays ruled out until some row has it.
gann_status gann_spn_maximize(const gann_circuit *circuit, const gann_tensor *packed,
                              const gann_tensor *statistics, double step, double smoothing);
