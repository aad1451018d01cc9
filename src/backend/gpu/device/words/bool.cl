/* The words for bools, which are held as 0 or 1. */
#include "words/ordered.cl"

/* clang-format off */
INLINE u8 OP(add)(u8 x, u8 z)         { return x | z; }
INLINE u8 OP(multiply)(u8 x, u8 z)    { return x & z; }
INLINE u8 OP(isinf)(u8 x)             { return 0; }
INLINE u8 OP(bitwise_invert)(u8 x)    { return x ^ 1; }
INLINE u8 OP(bitwise_and)(u8 x, u8 z) { return x & z; }
INLINE u8 OP(bitwise_or)(u8 x, u8 z)  { return x | z; }
INLINE u8 OP(bitwise_xor)(u8 x, u8 z) { return x ^ z; }
/* clang-format on */
