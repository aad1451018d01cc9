/* OpenCL drivers that are built on LLVM take over a dozen signals as they start and compile. Calls
 * between these two leave the caller's handlers as they were. Several threads may be between them.
 */
#ifndef TN_BACKEND_OPENCL_SIGNALS_H
#define TN_BACKEND_OPENCL_SIGNALS_H

void tn_save_signal_handlers(void);
void tn_restore_signal_handlers(void);

#endif
