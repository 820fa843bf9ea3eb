// Which instruction sets the processor has, and the system has turned on.
#pragma once

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace hamflow {

// 0 for the baseline, 1 for AVX2 with FMA, and 2 for AVX-512 (F, DQ, BW and VL).
inline int processor_level() {
#if defined(__x86_64__)
  const auto has = [](unsigned flags, unsigned wanted) { return (flags & wanted) == wanted; };
  unsigned a, b, c, d;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !has(c, bit_OSXSAVE | bit_AVX | bit_FMA)) return 0;
  unsigned saved;  // the registers that the system keeps when it switches threads
  __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has(b, bit_AVX2) || !has(saved, 0x06)) return 0;
  return has(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL) && has(saved, 0xe6) ? 2
                                                                                              : 1;
#else
  return 0;
#endif
}

}  // namespace hamflow
