/* Which backends this build holds, and which of them the processor can run. */
#include <stdatomic.h>

#include "host.h"

enum { AVX2 = 1, AVX_VNNI = 2, AVX512 = 4, AVX512_VNNI = 8, AVX512_VPOPCNT = 16, ZEN = 32, DOTPROD = 64 };

#ifdef __APPLE__
#include <sys/sysctl.h>

static bool system_reports(const char *name) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 && value;
}
#endif

#if defined(__x86_64__)
#include <cpuid.h>

/* All vendors give these bits the same meaning. __builtin_cpu_supports reads them only for vendors that it knows. */
enum { LEAF1_ECX_FMA = 12, LEAF1_ECX_OSXSAVE = 27, LEAF1_ECX_AVX = 28 };
enum { LEAF7_EBX_AVX2 = 5, LEAF7_EBX_AVX512F = 16, LEAF7_EBX_AVX512BW = 30 };
enum { LEAF7_ECX_AVX512VNNI = 11, LEAF7_ECX_AVX512VPOPCNTDQ = 14, LEAF7_1_EAX_AVXVNNI = 4 };

/* The parts of XCR0, which lists the registers that the operating system saves. */
enum { XMM_AND_YMM = 0x06, MASKS_AND_ZMM = 0xE0 };

typedef struct {
    unsigned eax, ebx, ecx, edx;
} leaf;

/* All zeros if the processor has no such leaf. */
static leaf read_leaf(unsigned number, unsigned part) {
    leaf found = {0};
    __get_cpuid_count(number, part, &found.eax, &found.ebx, &found.ecx, &found.edx);
    return found;
}

static bool has(unsigned bits, int bit) { return bits >> bit & 1; }

static bool saves(unsigned registers) {
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return (low & registers) == registers;
}

static bool saves_avx512(void) {
#ifdef __APPLE__ /* which sets those bits only when a thread first uses the registers */
    return system_reports("hw.optional.avx512f");
#else
    return saves(MASKS_AND_ZMM);
#endif
}

static int processor_features(void) {
    const leaf first = read_leaf(1, 0), seventh = read_leaf(7, 0);
    if (!has(first.ecx, LEAF1_ECX_OSXSAVE) || !saves(XMM_AND_YMM)) return 0;
    if (!has(first.ecx, LEAF1_ECX_AVX) || !has(first.ecx, LEAF1_ECX_FMA) || !has(seventh.ebx, LEAF7_EBX_AVX2)) return 0;
    int features = AVX2;
    if (seventh.eax >= 1 && has(read_leaf(7, 1).eax, LEAF7_1_EAX_AVXVNNI)) features |= AVX_VNNI;
    if (has(seventh.ebx, LEAF7_EBX_AVX512F) && has(seventh.ebx, LEAF7_EBX_AVX512BW) && saves_avx512())
        features |= AVX512;
    if (has(seventh.ecx, LEAF7_ECX_AVX512VNNI)) features |= AVX512_VNNI;
    if (has(seventh.ecx, LEAF7_ECX_AVX512VPOPCNTDQ)) features |= AVX512_VPOPCNT;
    if (read_leaf(0, 0).ebx == signature_AMD_ebx) features |= ZEN;
    return features;
}

#elif defined(__aarch64__) && defined(__APPLE__)
static int processor_features(void) { return system_reports("hw.optional.arm.FEAT_DotProd") ? DOTPROD : 0; }

#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

#define ASIMDDP (1ul << 20) /* HWCAP_ASIMDDP, which older headers lack */

static int processor_features(void) { return getauxval(AT_HWCAP) & ASIMDDP ? DOTPROD : 0; }

#else
static int processor_features(void) { return 0; }
#endif

#ifdef TL_SIMDE
#define EMULATED (AVX_VNNI | AVX512 | AVX512_VNNI | AVX512_VPOPCNT | ZEN)
#else
#define EMULATED 0
#endif

extern const tl_backend tl_backend_avx2, tl_backend_avxvnni, tl_backend_avx512, tl_backend_avx512vnni,
    tl_backend_avx512vpopcnt, tl_backend_avx512zen, tl_backend_neon, tl_backend_neondot, tl_backend_wasm;

/* Slowest first. */
static const struct {
    const tl_backend *backend;
    int needs;
} built[] = {
#ifdef TL_WITH_WASM /* which is all that its build holds */
    {&tl_backend_wasm, 0},
#else
    {&tl_backend_scalar, 0},
#endif
#ifdef TL_WITH_AVX2
    {&tl_backend_avx2, AVX2},
#endif
#ifdef TL_WITH_AVXVNNI
    {&tl_backend_avxvnni, AVX2 | AVX_VNNI},
#endif
#ifdef TL_WITH_AVX512
    {&tl_backend_avx512, AVX512},
#endif
#ifdef TL_WITH_AVX512VNNI
    {&tl_backend_avx512vnni, AVX512 | AVX512_VNNI},
#endif
#ifdef TL_WITH_AVX512VPOPCNT
    {&tl_backend_avx512vpopcnt, AVX512 | AVX512_VNNI | AVX512_VPOPCNT},
    {&tl_backend_avx512zen, AVX512 | AVX512_VNNI | AVX512_VPOPCNT | ZEN},
#endif
#ifdef TL_WITH_NEON
    {&tl_backend_neon, 0},
#endif
#ifdef TL_WITH_NEONDOT
    {&tl_backend_neondot, DOTPROD},
#endif
};

#define BUILT (sizeof built / sizeof *built)

/* Its answer is kept: in a virtual machine, each CPUID traps to the hypervisor. */
static int features(void) {
    static atomic_int known = -1;
    if (atomic_load(&known) < 0) atomic_store(&known, processor_features() | EMULATED);
    return atomic_load(&known);
}

const tl_backend *tl_available_backend(int index) {
    for (size_t row = 0; row < BUILT; row++) {
        if ((features() & built[row].needs) == built[row].needs && index-- == 0) return built[row].backend;
    }
    return NULL;
}
