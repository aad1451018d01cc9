/* What the routines for one larger matrix share. */
#ifndef TN_BACKEND_CPU_FACTOR_H
#define TN_BACKEND_CPU_FACTOR_H

#include "backend/cpu/panel.h"
#include "backend/cpu/threads.h"
#include "core/integer.h"
#include "kernel/linalg.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

/* One matrix's operands, and its work space. An output that is not wanted is all zeros. They are
 * dense, and inputs are copies that may be overwritten, but for SUBSTITUTE's and SOLVE's `b`. They
 * are row-major up to LU, but for ADJUGATE's output, and from there on column-major. */
typedef struct {
    tn_linalg_params params;
    tn_panel a, b, out[3];
    double largest; /* tn_largest_part of `a`, from EIGH on */
    int threads;    /* of the pool, each with its share of `product_space` */
    char *work, *real_work, *product_space, *spare;
    int *integers;
    int work_size, real_work_size, integer_count;
} tn_factoring;

typedef tn_matrix_fault tn_factor_fn(tn_factoring *f);
tn_factor_fn tn_factor_eigh, tn_factor_svd, tn_factor_eig, tn_factor_sqrt, tn_factor_sylvester;

/* A new panel in the spare space, of which factor.c's demand_of must allow for every use. */
static inline tn_panel tn_take_panel(tn_factoring *f, int rows, int columns, tn_dtype dtype) {
    tn_panel x = tn_dense_panel(f->spare, rows, columns, dtype);
    f->spare += tn_whole_lines((int64_t)tn_panel_bytes(x));
    return x;
}

/* Leaves l and u in a row-major f->a, and in `integers` the row that each was swapped with. */
tn_matrix_fault tn_eliminate(const tn_factoring *f);

/* x = -t^-1 x, for one triangle of a matrix, whose diagonal may be taken as `unit`. The columns of
 * `x` are adjacent. */
void tn_divide_negated(const tn_factoring *f, tn_panel x, tn_panel triangle, bool upper, bool unit);

/* The most reflections that are applied at once. */
enum { TN_REFLECTIONS = 64 };

/* Leaves r and, below it, the reflectors of q in a dense `a`. Returns their factors, the taus. */
tn_panel tn_triangulate(tn_factoring *f, tn_panel a);

/* Multiplies `target` by the product of the reflections, one for each tau, whose vectors are 1 on
 * the diagonal of `reflectors` and as given below it. It can skip the zeros of an identity. */
void tn_reflect(const tn_factoring *f, tn_panel reflectors, tn_panel taus, tn_panel target,
                bool from_identity);

/* Two diagonals, and the factors of the reflections that lead to them. */
typedef struct {
    tn_panel diagonal, beside, left_taus, right_taus;
} tn_band;

/* As LAPACK's gebrd, for a dense `a` that is not wide and whose largest entry is near 1. The
 * reflectors replace it, but for their first entries. */
void tn_bidiagonalize(tn_factoring f, tn_panel a, const tn_band *band);

/* Destroys a dense Hermitian `a`, which holds the values of f.a. `vectors` may have no data. */
tn_matrix_fault tn_diagonalize(tn_factoring f, tn_panel a, tn_panel values, tn_panel vectors);

#endif
