/* Ownership. Every handle (tensor, module, optimizer, loader and so on) is reference-counted. A
 * function borrows its arguments and gives its result to this thread's innermost scope, or to the
 * caller if no scope is open. Accessors lend, and say so. */
#ifndef TENON_SCOPE_H
#define TENON_SCOPE_H

#include <tenon/error.h>

/** Opens a scope, which owns the results of this thread's calls until it ends. */
TN_API void tn_scope_begin(void);
/** Ends the innermost scope and releases what it owns. Returns its first uncleared error, which is
 * then the caller's to handle: it is not pending in the scope outside. */
TN_API TN_MUST_USE tn_status tn_scope_end(void);
/** Ends the innermost scope and hands `t` outward. If an error is pending in the scope, that is the
 * result instead, and is pending outside. */
TN_API tn_tensor *tn_scope_end_with(tn_tensor *t);
/** Ends the innermost scope and hands `count` handles of any kind outward, skipping NULLs. If an
 * error is pending in the scope, it hands none, returns it, and leaves it pending outside. */
TN_API tn_status tn_scope_end_with_all(void *const *handles, int count);

/** Adds a reference to a handle of any kind, and returns it. NULL is ignored. */
TN_API void *tn_retain(void *handle);
/** Drops a reference that the caller owns: never one that a scope owns. NULL is ignored. */
TN_API void tn_release(void *handle);
/** Makes the result of the latest call the caller's to release, whether a scope is open or not. */
TN_API void *tn_claim(void *handle);
/** Retains `t`, releases what `*slot` held, and stores `t` there: for a value that a loop carries.
 */
TN_API void tn_assign(tn_tensor **slot, tn_tensor *t);

#endif
