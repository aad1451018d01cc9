/* Writing a kernel's source. Device code is in the files of device/, which the build embeds; a
 * tn_gpu_writer prints only the definitions that choose a variant:
 *
 *     tn_gpu_prelude(source);
 *     tn_gpu_define(source, "T", "%s", tn_dtype_name(key->dtype));
 *     tn_gpu_include(source, "scan.cl");
 */
#ifndef TN_BACKEND_GPU_SOURCE_H
#define TN_BACKEND_GPU_SOURCE_H

#include "backend/gpu/gpu.h"

/* Writes device/prelude.cl, with which every source starts. */
void tn_gpu_prelude(FILE *source);

/* Writes a file of device/, and in place of each `#include "name"` in it that file. */
void tn_gpu_include(FILE *source, const char *name);

/* Defines a macro, in place of any earlier one of that name. */
void tn_gpu_define(FILE *source, const char *name, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Defines each of a list, which ends with a NULL name. */
typedef struct {
    const char *name;
    int value;
} tn_gpu_constant;
void tn_gpu_define_all(FILE *source, const tn_gpu_constant *constants);

/* The files of device/, ended by a NULL name. */
typedef struct {
    const char *name, *text;
} tn_gpu_file;
extern const tn_gpu_file tn_gpu_files[];

#endif
