// HDF5 never frees an object header that it finds damaged, and the tests damage files on purpose. The header comes from
// a private pool, so the pool is all that a report can name. Without frame pointers, only the slow unwinder sees it.
#ifdef __SANITIZE_ADDRESS__
extern "C" const char* __lsan_default_suppressions() { return "leak:H5FL_reg_calloc\n"; }
extern "C" const char* __asan_default_options() { return "fast_unwind_on_malloc=0"; }
#endif
