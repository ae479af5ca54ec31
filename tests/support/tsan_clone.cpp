// QProcess starts a child that shares the parent's memory, which clang 14's ThreadSanitizer takes for a fork and dies
// of.

#ifdef __has_feature
#if __has_feature(thread_sanitizer)

#include <linux/sched.h>

extern "C" int __interceptor_clone(int (*run)(void*), void* stack, int flags, void* argument, int* parentId, void* tls,
                                   int* childId);

extern "C" int clone(int (*run)(void*), void* stack, int flags, void* argument, int* parentId, void* tls,
                     int* childId) {
    return __interceptor_clone(run, stack, flags & ~(CLONE_VM | CLONE_VFORK), argument, parentId, tls, childId);
}

#endif
#endif
