/* The two ways to call einsum: with subscripts, and with lists of labels. */
#include "ops/einsum/plan.h"

#include <string.h>
#include <tenon/einsum.h>
#include <tenon/scope.h>

static tn_status check_operands(tn_tensors operands) {
    if (operands.count < 1)
        return tn_fail(TN_ERROR_TOO_FEW_TENSORS, "einsum", "it needs at least one operand");
    return tn_check_tensors("einsum", operands);
}

static tn_tensor *einsum(tn_tensors operands, const tn_ints *labels, tn_ints result, bool letters) {
    tn_memo *memo = tn_einsum_plan_for(operands, labels, result, letters);
    if (!memo)
        return tn_failure();
    tn_tensor *value = tn_einsum_contract(memo->value, operands);
    tn_memo_release(memo);
    return value;
}

static tn_status check_list(tn_ints labels) {
    if (labels.count < 0 || labels.count > TN_MAX_RANK + 1)
        return tn_fail(TN_ERROR_WRONG_RANK, "einsum", "a tensor cannot have %d labels",
                       labels.count);
    return labels.count ? tn_check_pointer("einsum", "a list of labels", labels.values) : TN_OK;
}

tn_tensor *tn_einsum_labels(tn_tensors operands, const tn_ints *labels, tn_ints result) {
    if (check_operands(operands) || tn_check_pointer("einsum", "labels", labels) ||
        (result.count != -1 && check_list(result)))
        return tn_failure();
    for (int i = 0; i < operands.count; i++)
        if (check_list(labels[i]))
            return tn_failure();
    tn_scope_begin();
    return tn_scope_end_with(einsum(operands, labels, result, false));
}

/* Reads the labels of one tensor into `labels`, and moves `*text` past them. */
static tn_ints read_term(const char **text, int64_t *labels) {
    int count = 0;
    for (;; ++*text) {
        char c = **text;
        if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) {
            labels[count++] = (unsigned char)c;
        } else if (strncmp(*text, "...", 3) == 0) {
            labels[count++] = TN_ELLIPSIS_LABEL;
            *text += 2;
        } else if (c != ' ' && (c < '\t' || c > '\r')) {
            return (tn_ints){labels, count};
        }
    }
}

/* Reads up to `count` terms and then the result's, which is last in `terms`. */
static tn_status parse(const char *subscripts, int count, int64_t *labels, tn_ints *terms) {
    const char *text = subscripts;
    int found = 0;
    do {
        text += found > 0;
        tn_ints term = terms[tn_least(found++, count)] = read_term(&text, labels);
        TN_TRY(check_list(term));
        labels += term.count;
    } while (*text == ',');
    terms[count] = TN_ALL_AXES;
    if (strncmp(text, "->", 2) == 0) {
        text += 2;
        terms[count] = read_term(&text, labels);
        TN_TRY(check_list(terms[count]));
    }
    if (*text)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, "einsum",
                       "cannot read the subscripts \"%s\" from \"%s\" on; they are ASCII letters "
                       "or \"...\", as in \"ij,jk->ik\"",
                       subscripts, text);
    if (found != count)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, "einsum",
                       "the subscripts \"%s\" are for %d operand%s, not %d", subscripts, found,
                       found == 1 ? "" : "s", count);
    return TN_OK;
}

tn_tensor *tn_einsum(const char *subscripts, tn_tensors operands) {
    if (tn_check_pointer("einsum", "subscripts", subscripts) || check_operands(operands))
        return tn_failure();
    tn_scope_begin();
    int64_t *labels = tn_scope_alloc(strlen(subscripts) + 1, sizeof *labels);
    tn_ints *terms = labels ? tn_scope_alloc((size_t)operands.count + 1, sizeof *terms) : NULL;
    if (!terms || parse(subscripts, operands.count, labels, terms))
        return tn_scope_end_with(tn_failure());
    return tn_scope_end_with(einsum(operands, terms, terms[operands.count], true));
}
