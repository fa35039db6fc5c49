// The routines of linalg/kernels.h, written once for both back ends. On the CPU a `number` is a
// vector with a lane for each matrix, so no branch depends on one matrix's values. On the GPU it is
// a scalar, and the threads of a block share the loops over one matrix.
//
// The including file defines:
//   number, flag            a value, and the result of comparing two
//   ROUTINE                 what precedes a function
//   EACH(i, first, end)     a loop whose turns are independent
//   EACH_CELL(i, first, end, j, first, end)   two of them, nested
//   barrier()               makes the loops before it visible to those after it
//   any(flag)               whether it holds for any matrix
//   team_any(bool)          whether it holds for any thread; also a barrier
//   splat, choose, magnitude, root, epsilon, and binade: the power of two at or below a number

ROUTINE number nonzero(number x) { return choose(x == 0, splat(1), x); }

ROUTINE void exchange_if(flag condition, number *x, number *y) {
  number first = *x, second = *y;
  *x = choose(condition, second, first);
  *y = choose(condition, first, second);
}

ROUTINE number dot(const number *x, const number *y, int64_t length) {
  number even = splat(0), odd = splat(0);
  for (int64_t i = 0; i + 1 < length; i += 2) even += x[i] * y[i], odd += x[i + 1] * y[i + 1];
  return length % 2 ? even + odd + x[length - 1] * y[length - 1] : even + odd;
}

// Exchanges line j of x with line j + offset. Lines are `step` apart, and their cells `stride`.
ROUTINE void pivot_lines(number *x, int64_t j, number offset, int64_t lines, int64_t step,
                         int64_t cells, int64_t stride) {
  for (int64_t other = j + 1; other < lines; other++) {
    flag chosen = offset == splat((double)(other - j));
    if (!any(chosen)) continue;
    EACH(i, 0, cells) exchange_if(chosen, &x[j * step + i * stride], &x[other * step + i * stride]);
  }
  barrier();
}

ROUTINE void lu(number *a, number *pivots, int64_t n) {
  for (int64_t j = 0; j < n; j++) {
    number *row = a + j * n, largest = magnitude(row[j]), offset = splat(0);
    for (int64_t c = j + 1; c < n; c++) {
      flag larger = magnitude(row[c]) > largest;
      largest = choose(larger, magnitude(row[c]), largest);
      offset = choose(larger, splat((double)(c - j)), offset);
    }
    EACH(once, 0, 1) pivots[j] = offset;
    barrier();
    pivot_lines(a, j, offset, n, 1, n, n);
    number pivot = nonzero(row[j]);
    EACH(c, j + 1, n) row[c] /= pivot;
    barrier();
    EACH_CELL(r, j + 1, n, c, j + 1, n) a[r * n + c] -= a[r * n + j] * row[c];
    barrier();
  }
}

// Solves with the lower or the upper triangle of t, or of its transpose.
ROUTINE void solve_triangle(number *b, const number *t, int64_t n, int64_t m, bool lower,
                            bool transposed) {
  const bool downwards = lower != transposed;
  const int64_t row_stride = transposed ? 1 : n, column_stride = transposed ? n : 1;
  for (int64_t step = 0; step < n; step++) {
    const int64_t j = downwards ? step : n - 1 - step;
    const int64_t first = downwards ? j + 1 : 0, end = downwards ? n : j;
    if (lower) EACH(c, 0, m) b[j * m + c] /= t[j * n + j];
    barrier();
    EACH_CELL(r, first, end, c, 0, m) {
      b[r * m + c] -= t[r * row_stride + j * column_stride] * b[j * m + c];
    }
    barrier();
  }
}

ROUTINE void substitute(number *b, const number *factors, const number *pivots, int64_t n,
                        int64_t m, bool transposed) {
  if (pivots && transposed) {
    for (int64_t j = 0; j < n; j++) pivot_lines(b, j, pivots[j], n, m, m, 1);
    solve_triangle(b, factors, n, m, false, true);
  }
  solve_triangle(b, factors, n, m, true, transposed);
  if (pivots && !transposed) {
    solve_triangle(b, factors, n, m, false, false);
    for (int64_t j = n - 1; j >= 0; j--) pivot_lines(b, j, pivots[j], n, m, m, 1);
  }
}

// Column j of L is the rest of column j of a, less its products with the earlier columns.
ROUTINE void cholesky(number *a, int64_t n) {
  for (int64_t j = 0; j < n; j++) {
    number *row = a + j * n, pivot = root(row[j] - dot(row, row, j));
    barrier();
    EACH(once, 0, 1) row[j] = pivot;
    EACH(r, j + 1, n) {
      a[r * n + j] = (a[r * n + j] - dot(a + r * n, row, j)) / pivot;
      row[r] = splat(0);
    }
    barrier();
  }
}

// Divides by a power of two near the largest entry, so that squares neither overflow nor vanish.
// Returns that power. `scratch` has an entry for each of the n lines.
ROUTINE number normalise(number *a, number *scratch, int64_t n, int64_t m) {
  EACH(j, 0, n) {
    number largest = splat(0);
    for (int64_t i = j * m; i < (j + 1) * m; i++)
      largest = choose(magnitude(a[i]) > largest, magnitude(a[i]), largest);
    scratch[j] = largest;
  }
  barrier();
  number scale = splat(0);
  for (int64_t j = 0; j < n; j++) scale = choose(scratch[j] > scale, scratch[j], scale);
  scale = nonzero(binade(scale));
  EACH(i, 0, n * m) a[i] /= scale;
  barrier();
  return scale;
}

// Applies I - tau v v^T to the columns after j, where v is 1 and then column j below its diagonal.
ROUTINE void reflect(number *a, int64_t j, number tau, int64_t n, int64_t m) {
  const number *v = a + j * m;
  EACH(c, j + 1, n) {
    number *x = a + c * m, amount = tau * (x[j] + dot(v + j + 1, x + j + 1, m - j - 1));
    x[j] -= amount;
    for (int64_t i = j + 1; i < m; i++) x[i] -= amount * v[i];
  }
  barrier();
}

// Householder's method, with LAPACK's signs. R is multiplied by `scale`.
ROUTINE void householder(number *a, number *r, number *taus, number scale, int64_t n, int64_t m) {
  const number negligible = epsilon() * epsilon() * epsilon() * epsilon() * epsilon();
  for (int64_t j = 0; j < n; j++) {
    number *v = a + j * m, head = v[j], tail = dot(v + j + 1, v + j + 1, m - j - 1);
    flag is_done = tail < negligible;
    number length = root(head * head + tail);
    number diagonal = choose(is_done, head, choose(head < 0, length, -length));
    number tau = (diagonal - head) / nonzero(diagonal), factor = 1 / nonzero(head - diagonal);
    barrier();
    EACH(once, 0, 1) taus[j] = tau;
    EACH(i, 0, n) r[j * n + i] = i < j ? v[i] * scale : i == j ? diagonal * scale : splat(0);
    EACH(i, j + 1, m) v[i] *= factor;
    barrier();
    reflect(a, j, tau, n, m);
  }
  for (int64_t j = n - 1; j >= 0; j--) {
    number *v = a + j * m, tau = taus[j];
    reflect(a, j, tau, n, m);
    EACH(i, 0, m) v[i] = i < j ? splat(0) : i == j ? 1 - tau : -tau * v[i];
    barrier();
  }
}

// Jacobi's methods rotate pairs of lines until no pair needs it. A sweep is a round-robin
// tournament, in which the pairs of one round are disjoint.
enum { MAX_SWEEPS = 60 };

ROUTINE int64_t round_count(int64_t n) { return n % 2 ? n : n - 1; }

// The first or the second line of one of a round's n / 2 pairs.
ROUTINE int64_t player(int64_t n, int64_t round, int64_t pair, bool second) {
  const int64_t ring = round_count(n), distance = pair + n % 2;
  if (second && distance == 0) return n - 1;
  const int64_t line = round + (second ? ring - distance : distance);
  return line < ring ? line : line - ring;
}

// The cosine and sine that diagonalise (pp, pq; pq, qq). Says whether they turn at all: pq is left
// alone if it is under `floor`, or a rounding error beside pp and qq.
ROUTINE bool find_rotation(number *turn, number pp, number qq, number pq, number floor) {
  flag turns = magnitude(pq) > epsilon() * root(magnitude(pp)) * root(magnitude(qq)) + floor;
  number cotangent = (qq - pp) / choose(turns, pq + pq, splat(1));
  number tangent = 1 / (magnitude(cotangent) + root(cotangent * cotangent + 1));
  tangent = choose(turns, choose(cotangent < 0, -tangent, tangent), splat(0));
  turn[0] = 1 / root(tangent * tangent + 1);
  turn[1] = tangent * turn[0];
  return any(turns);
}

// As a correction to x and y, since a cosine that has been rounded to 1 would lengthen them.
ROUTINE void rotate(number *x, number *y, const number *turn, int64_t length, int64_t stride) {
  const number sine = turn[1], half_tangent = sine / (1 + turn[0]);
  for (int64_t i = 0; i < length * stride; i += stride) {
    number first = x[i], second = y[i];
    x[i] = first - sine * (second + half_tangent * first);
    y[i] = second + sine * (first - half_tangent * second);
  }
}

ROUTINE void set_identity(number *v, int64_t n) {
  EACH_CELL(r, 0, n, c, 0, n) v[r * n + c] = splat(r == c);
  barrier();
}

// Sorts the keys upwards by odd-even transposition, and with them the lines of v (n, n) and a (n,
// m).
ROUTINE void sort_lines(number *keys, number *v, number *a, int64_t n, int64_t m) {
  for (int64_t round = 0; round < n; round++) {
    EACH(pair, 0, (n - round % 2) / 2) {
      const int64_t j = 2 * pair + round % 2;
      flag swaps = keys[j] > keys[j + 1];
      if (!any(swaps)) continue;
      exchange_if(swaps, &keys[j], &keys[j + 1]);
      for (int64_t i = j * n; i < (j + 1) * n; i++) exchange_if(swaps, &v[i], &v[i + n]);
      for (int64_t i = j * m; i < (j + 1) * m; i++) exchange_if(swaps, &a[i], &a[i + m]);
    }
    barrier();
  }
}

// One round of the two-sided method: a becomes J^T a J, and v becomes J^T v.
ROUTINE bool rotate_symmetric(number *a, number *v, number *turns, int64_t n, int64_t round) {
  bool moved = false;
  EACH(pair, 0, n / 2) {
    const int64_t p = player(n, round, pair, false), q = player(n, round, pair, true);
    moved |= find_rotation(turns + 2 * pair, a[p * n + p], a[q * n + q], a[p * n + q],
                           epsilon() * epsilon());
  }
  if (!team_any(moved)) return false;
  EACH(pair, 0, n / 2) {
    const int64_t p = player(n, round, pair, false), q = player(n, round, pair, true);
    rotate(a + p * n, a + q * n, turns + 2 * pair, n, 1);
    rotate(v + p * n, v + q * n, turns + 2 * pair, n, 1);
  }
  barrier();
  EACH(pair, 0, n / 2) {
    const int64_t p = player(n, round, pair, false), q = player(n, round, pair, true);
    rotate(a + p, a + q, turns + 2 * pair, n, n);
    flag turned = turns[2 * pair + 1] != 0;
    a[p * n + q] = choose(turned, splat(0), a[p * n + q]);
    a[q * n + p] = choose(turned, splat(0), a[q * n + p]);
  }
  barrier();
  return true;
}

ROUTINE void eigh(number *v, number *values, number *scratch, int64_t n) {
  number *a = scratch, *turns = scratch + n * n, scale = normalise(v, values, n, n);
  EACH(i, 0, n * n) a[i] = v[i];
  barrier();
  set_identity(v, n);
  bool moved = true;
  for (int sweep = 0; moved && sweep < MAX_SWEEPS; sweep++) {
    moved = false;
    for (int64_t round = 0; round < round_count(n); round++)
      moved |= rotate_symmetric(a, v, turns, n, round);
  }
  EACH(j, 0, n) values[j] = a[j * n + j] * scale;
  barrier();
  sort_lines(values, v, a, n, 0);
}

// The one-sided method makes a's columns orthogonal. A QR step then gives their lengths, and
// directions even for those that are zero.
ROUTINE void svd(number *a, number *values, number *v, number *scratch, int64_t n, int64_t m) {
  const number scale = normalise(a, values, n, m), tiny = epsilon() * epsilon();
  set_identity(v, n);
  bool moved = true;
  for (int sweep = 0; team_any(moved) && sweep < MAX_SWEEPS; sweep++) {
    moved = false;
    for (int64_t round = 0; round < round_count(n); round++) {
      EACH(pair, 0, n / 2) {
        const int64_t p = player(n, round, pair, false), q = player(n, round, pair, true);
        number *x = a + p * m, *y = a + q * m, turn[2];
        if (!find_rotation(turn, dot(x, x, m), dot(y, y, m), dot(x, y, m), tiny * tiny)) continue;
        rotate(x, y, turn, m, 1);
        rotate(v + p * n, v + q * n, turn, n, 1);
        moved |= any(magnitude(turn[1]) > epsilon());
      }
      barrier();
    }
  }
  EACH(j, 0, n) values[j] = -dot(a + j * m, a + j * m, m);
  barrier();
  sort_lines(values, v, a, n, m);
  householder(a, scratch, scratch + n * n, scale, n, m);
  EACH(j, 0, n) values[j] = root(-values[j]) * scale;
  EACH_CELL(j, 0, n, i, 0, m) {
    a[j * m + i] = choose(scratch[j * n + j] < 0, -a[j * m + i], a[j * m + i]);
  }
}

ROUTINE void run_routine(const gann_routine_batch *batch, number *const *arrays, number *scratch) {
  const int64_t n = batch->n, m = batch->m;
  number *a = arrays[0];
  switch (batch->routine) {
  case GANN_LU: lu(a, arrays[1], n); break;
  case GANN_SUBSTITUTE: substitute(a, arrays[1], arrays[2], n, m, batch->transposed); break;
  case GANN_CHOLESKY: cholesky(a, n); break;
  case GANN_QR: householder(a, arrays[1], scratch, normalise(a, scratch, n, m), n, m); break;
  case GANN_EIGH: eigh(a, arrays[1], scratch, n); break;
  case GANN_SVD: svd(a, arrays[1], arrays[2], scratch, n, m); break;
  }
}
