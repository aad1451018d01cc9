/* The ground state of an open chain of spins 1/2 with
 *
 *     H = sum over i of S(i) . S(i + 1),
 *
 * as a matrix product state. The density matrix renormalization group improves two sites at a time,
 * and the result is compared with exact diagonalization.
 *
 *     heisenberg [picture.png]
 */
#include "canvas.h"

#include <math.h>
#include <stdio.h>

enum { SITES = 12, BONDS = SITES - 1, RANK = 24, SWEEPS = 4, KRYLOV = 6 };
static const double energy_tolerance = 1e-7, bond_tolerance = 1e-5;

#define EINSUM(subscripts, ...) tn_einsum(subscripts, TN_TENSORS(__VA_ARGS__))

/* One site of H as a matrix product operator: [left, right, spin out, spin in]. Its bonds say that
 * a term has not begun (0), has begun with S+, S- or Sz, or is complete (4). */
static tn_tensor *site_operator(void) {
    static const double w[5][5][2][2] = {
        [0][0] = {{1, 0}, {0, 1}},      [4][4] = {{1, 0}, {0, 1}},     [0][1] = {{0, 1}, {0, 0}},
        [1][4] = {{0, 0}, {0.5, 0}},    [0][2] = {{0, 0}, {1, 0}},     [2][4] = {{0, 0.5}, {0, 0}},
        [0][3] = {{0.5, 0}, {0, -0.5}}, [3][4] = {{0.5, 0}, {0, -0.5}}};
    return tn_from_data(w, sizeof w, TN_SHAPE(5, 5, 2, 2), TN_F64);
}

typedef struct {
    tn_tensor *w;
    tn_tensor *sites[SITES];                /* [left, spin, right] */
    tn_tensor *left[SITES], *right[SITES];  /* H on either side of each: [bra, operator, ket] */
    double energy, discarded, bonds[BONDS]; /* the last is each S(i) . S(i + 1) */
} chain;

static tn_tensor *unit_vector(int64_t size, int64_t place) {
    return tn_reshape(tn_eye(1, size, place, TN_F64), TN_SHAPE(1, size, 1));
}

static void extend_left(chain *c, int i) {
    c->left[i + 1] = EINSUM("awb,bsc,wvts,atd->dvc", c->left[i], c->sites[i], c->w, c->sites[i]);
}

static void extend_right(chain *c, int i) {
    c->right[i - 1] = EINSUM("dvc,bsc,wvts,atd->awb", c->right[i], c->sites[i], c->w, c->sites[i]);
}

/* Spins that point up and down in turn. */
static chain neel_state(void) {
    chain c = {.w = site_operator()};
    for (int i = 0; i < SITES; i++)
        c.sites[i] = unit_vector(2, i % 2);
    c.left[0] = unit_vector(5, 0);
    c.right[SITES - 1] = unit_vector(5, 4);
    for (int i = SITES - 1; i > 0; i--)
        extend_right(&c, i);
    return c;
}

/* H on states of sites i and i + 1, which are [..., left, spin, spin, right]. */
static tn_tensor *apply_hamiltonian(const chain *c, int i, tn_tensor *pairs) {
    return EINSUM("awb,...bsuc,wvts,vxru,dxc->...atrd", c->left[i], pairs, c->w, c->w,
                  c->right[i + 1]);
}

/* The state of least energy among the combinations of `pair`, H pair, H^2 pair and so on. */
static tn_tensor *lower_energy(chain *c, int i, tn_tensor *pair) {
    tn_scope_begin();
    tn_tensor *powers[KRYLOV] = {pair}, *q, *energies, *states;
    for (int k = 1; k < KRYLOV; k++)
        powers[k] = apply_hamiltonian(c, i, powers[k - 1]);
    tn_tensor *columns = tn_flatten(tn_stack((tn_tensors){powers, KRYLOV}, -1), 0, -2);
    tn_linalg_qr(columns, TN_FACTORS_REDUCED, &q, NULL);
    tn_tensor *basis =
        tn_reshape(tn_matrix_transpose(q), TN_SHAPE(-1, tn_size(pair, 0), 2, 2, tn_size(pair, 3)));
    tn_tensor *projected = EINSUM("jatrd,katrd->jk", basis, apply_hamiltonian(c, i, basis));
    tn_linalg_eigh(projected, &energies, &states, NULL);
    c->energy = tn_item(tn_select(energies, 0, 0));
    return tn_scope_end_with(EINSUM("k,k...", tn_select(states, 1, 0), basis));
}

/* Improves sites i and i + 1, and leaves the state's weight on the one that the sweep goes to. */
static void improve(chain *c, int i, bool rightwards) {
    tn_tensor *pair = lower_energy(c, i, EINSUM("asb,buc->asuc", c->sites[i], c->sites[i + 1]));
    /* S . S is half the exchange of the two spins, less a quarter. */
    c->bonds[i] = tn_item(EINSUM("asuc,ausc", pair, pair)) / 2 - 0.25;

    int64_t left = tn_size(pair, 0), right = tn_size(pair, 3);
    tn_tensor *u, *s, *vh, *discarded;
    tn_linalg_truncated_svd(tn_reshape(pair, TN_SHAPE(2 * left, 2 * right)), &u, &s, &vh,
                            &discarded, TN_TRUNCATION(.rank = RANK));
    c->discarded = fmax(c->discarded, tn_item(discarded));
    c->sites[i] = tn_reshape(rightwards ? u : EINSUM("ak,k->ak", u, s), TN_SHAPE(left, 2, -1));
    c->sites[i + 1] =
        tn_reshape(rightwards ? EINSUM("k,kb->kb", s, vh) : vh, TN_SHAPE(-1, 2, right));
    if (rightwards)
        extend_left(c, i);
    else
        extend_right(c, i + 1);
}

static void sweep(chain *c) {
    c->discarded = 0;
    for (int i = 0; i < BONDS; i++)
        improve(c, i, true);
    for (int i = BONDS - 1; i >= 0; i--)
        improve(c, i, false);
}

/* The ground state has as many spins up as down. For each bond, this lists what exchanging its two
 * spins makes of each such basis state. */
static tn_tensor *exchanges(void) {
    static int64_t states[1 << SITES], places[1 << SITES], partners[BONDS << SITES];
    int64_t count = 0;
    for (int bits = 0; bits < 1 << SITES; bits++)
        if (2 * __builtin_popcount((unsigned)bits) == SITES)
            states[places[bits] = count++] = bits;
    for (int i = 0; i < BONDS; i++)
        for (int64_t k = 0; k < count; k++) {
            int64_t differ = (states[k] >> i ^ states[k] >> (i + 1)) & 1;
            partners[i * count + k] = places[states[k] ^ (3 * differ) << i];
        }
    size_t bytes = (size_t)(BONDS * count) * sizeof *partners;
    return tn_from_data(partners, bytes, TN_SHAPE(BONDS, count), TN_I64);
}

/* Each S(i) . S(i + 1) in the ground state of H, which is also that of the sum of the exchanges. */
static tn_tensor *exact_bonds(void) {
    tn_tensor *partners = exchanges(), *vectors;
    int64_t count = tn_size(partners, 1);
    tn_tensor *all_exchanges = tn_sum(tn_one_hot(partners, count, TN_U8), TN_AXES(0), false);
    tn_linalg_eigh(tn_astype(all_exchanges, TN_F64), NULL, &vectors, NULL);
    tn_tensor *ground = tn_select(vectors, 1, 0), *half = tn_scalar(0.5, TN_F64);
    tn_tensor *overlaps = EINSUM("ik,k", tn_take(ground, partners, 0), ground);
    return tn_multiply(half, tn_subtract(overlaps, half));
}

static void run(const char *path) {
    chain c = neel_state();
    for (int i = 1; i <= SWEEPS && !tn_pending_error(); i++) {
        sweep(&c);
        printf("sweep %d   energy %.10f   largest discarded weight %.1e\n", i, c.energy,
               c.discarded);
    }
    tn_tensor *found = tn_from_data(c.bonds, sizeof c.bonds, TN_SHAPE(BONDS), TN_F64);
    tn_tensor *exact = exact_bonds();
    double energy = tn_item(tn_sum(exact, TN_ALL_AXES, false));
    double error = tn_item(tn_max(tn_abs(tn_subtract(found, exact)), TN_ALL_AXES, false));

    tn_tensor *plot = new_plot("A Heisenberg chain: the energy of each bond, from -1 to 1",
                               "the matrix product state in red, on the exact state in gray");
    draw_curve(plot, exact, 9, gray);
    draw_curve(plot, found, 2, red);
    if (tn_save_png(path, plot))
        return;
    printf("exact     energy %.10f   largest error of a bond %.1e; the plot is in %s\n", energy,
           error, path);
    if (!(fabs(c.energy - energy) < energy_tolerance && error < bond_tolerance))
        tn_fail(TN_ERROR_USER, "heisenberg",
                "the energy should be within %g, and a bond's within %g", energy_tolerance,
                bond_tolerance);
}

int main(int argc, char **argv) {
    tn_scope_begin();
    run(argc > 1 ? argv[1] : "heisenberg.png");
    if (tn_scope_end() == TN_OK)
        return 0;
    fprintf(stderr, "%s\n", tn_last_error()->message);
    return 1;
}
