/* Counters that threads share, and a polite way to wait on them. */
#ifndef CCCE_ATOMICS_H
#define CCCE_ATOMICS_H

#ifdef _WIN32
__declspec(dllimport) int __stdcall SwitchToThread(void);
#define ccce_yield() SwitchToThread()
#else
#include <sched.h>
#define ccce_yield() sched_yield()
#endif

#if defined(__GNUC__) || defined(__clang__)
#define ccce_read(counter) __atomic_load_n(counter, __ATOMIC_ACQUIRE)
#define ccce_add(counter, step) __atomic_fetch_add(counter, step, __ATOMIC_ACQ_REL)
#define ccce_swap_if(counter, old, new) __sync_bool_compare_and_swap(counter, old, new)
#else
#include <intrin.h>
#define ccce_read(counter) _InterlockedOr64(counter, 0)
#define ccce_add(counter, step) _InterlockedExchangeAdd64(counter, step)
#define ccce_swap_if(counter, old, new) (_InterlockedCompareExchange64(counter, new, old) == (old))
#endif

#endif
