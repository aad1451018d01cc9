/* Built kernels on the disk. The cache is only a help, so nothing here raises: what cannot be read
 * is built again, and what cannot be written is left out. */
#ifndef TN_BACKEND_GPU_KERNEL_FILES_H
#define TN_BACKEND_GPU_KERNEL_FILES_H

#include "backend/gpu/driver.h"

/* False if the cache is turned off, or has no place. */
bool tn_keeps_kernel_files(void);

/* What `compiler` made of `source`; its data is NULL if the cache has no sound entry. */
tn_gpu_binary tn_load_kernel_file(const char *compiler, const char *source);

void tn_save_kernel_file(const char *compiler, const char *source, tn_gpu_binary binary);

/* Writes the source into the folder that TENON_DUMP_KERNELS names, if it is set. */
void tn_dump_kernel(const char *name, const char *source);

#endif
