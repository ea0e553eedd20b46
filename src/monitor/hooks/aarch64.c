/* SPDX-License-Identifier: MIT */
/*
 * arch.h for arm64. A site is the "svc" itself, and a "b" replaces it. The architecture lets one of
 * these two become the other while another CPU runs it, which it does not promise for most others.
 */
#include "monitor/hooks/arch.h"

#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

/* The kernel's and the ABI's numbers, which not every libc's headers have. */
enum { PROTECT_BRANCHES = 0x10, HWCAP2_BRANCH_TARGETS = 1 << 17, FEATURE_BTI = 1 };
#define PROPERTY_FEATURES 0xc0000000U

#define SVC 0xd4000001U
#define BRANCH 0x14000000U
#define BR_X16 0xd61f0200U
#define BLR_X16 0xd63f0200U
#define LDR_LITERAL(reg, words_ahead) (0x58000000U | (words_ahead) << 5 | (reg))

/* How many instructions the compiler may put between loading the number and "svc". */
enum { NUMBER_DISTANCE = 8 };

struct island {
    uint32_t code[8];
    uint64_t entry, resume;
};
_Static_assert(sizeof(struct island) <= PD_ISLAND_SIZE, "an island must fit its slot");

void pd_trampoline(void);
void pd_trampoline_filter(void);

/*
 * The trampoline is called with the registers of a system call, and keeps all that the kernel would
 * keep. "svc" leaves no register free, so the island has put x16, x17 and x30 on the stack, and the
 * address after the site in x17. An unwinder returns there, since islands have no unwind tables.
 */
__asm__(
    ".pushsection .text\n"
    ".globl pd_trampoline\n"
    ".hidden pd_trampoline\n"
    ".type pd_trampoline, %function\n"
    ".p2align 4\n"
    "pd_trampoline:\n"
    "    .cfi_startproc\n"
    "    .cfi_return_column 17\n"
    "    .cfi_def_cfa_offset 32\n"
    "    .cfi_offset 30, -16\n"
    "    .cfi_same_value 17\n"
    "    hint 34\n" /* bti c */
    "    stp x29, x17, [sp, -176]!\n"
    "    .cfi_adjust_cfa_offset 176\n"
    "    .cfi_rel_offset 29, 0\n"
    "    .cfi_rel_offset 17, 8\n"
    "    mov x29, sp\n"
    "    .cfi_def_cfa_register 29\n"
    /* struct pd_call */
    "    sxtw x16, w8\n"
    "    stp x16, x0, [x29, 16]\n"
    "    stp x1, x2, [x29, 32]\n"
    "    stp x3, x4, [x29, 48]\n"
    "    stp x5, x6, [x29, 64]\n"
    "    stp x7, x8, [x29, 80]\n"
    "    stp x9, x10, [x29, 96]\n"
    "    stp x11, x12, [x29, 112]\n"
    "    stp x13, x14, [x29, 128]\n"
    "    stp x15, x18, [x29, 144]\n"
    "    mrs x16, nzcv\n"
    "    stp x16, x30, [x29, 160]\n"
    "    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21,"
    "         22, 23, 24, 25, 26, 27, 28, 29, 30, 31\n"
    "    str q\\n, [sp, -16]!\n"
    "    .endr\n"
    "    add x0, x29, 16\n"
    "    adrp x16, pd_own_link\n"
    "    add x16, x16, :lo12:pd_own_link\n"
    "    ldar x16, [x16]\n" /* pairs with the store by which a second copy joins */
    "    blr x16\n"
    "    .irp n, 31, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20, 19, 18, 17, 16, 15, 14, 13, 12,"
    "         11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0\n"
    "    ldr q\\n, [sp], 16\n"
    "    .endr\n"
    "    ldp x1, x2, [x29, 32]\n"
    "    ldp x3, x4, [x29, 48]\n"
    "    ldp x5, x6, [x29, 64]\n"
    "    ldp x7, x8, [x29, 80]\n"
    "    ldp x9, x10, [x29, 96]\n"
    "    ldp x11, x12, [x29, 112]\n"
    "    ldp x13, x14, [x29, 128]\n"
    "    ldp x15, x18, [x29, 144]\n"
    "    ldp x16, x30, [x29, 160]\n"
    "    msr nzcv, x16\n"
    "    ldp x29, x17, [sp], 176\n"
    "    .cfi_def_cfa sp, 32\n"
    "    .cfi_restore 29\n"
    "    .cfi_same_value 17\n"
    "    ret\n"
    "    .cfi_endproc\n"
    ".size pd_trampoline, . - pd_trampoline\n"
    ".popsection\n");

/*
 * The entry for syscall(), where the flags, x9, x16 and x17 are free. x17 is as above, and x9 is
 * the return address. Calls that are not hooked are made with the stack untouched, as clone and
 * sigreturn need. They are made here, not in the island, so that a thread in one can be unwound.
 */
__asm__(".pushsection .text\n"
        ".globl pd_trampoline_filter\n"
        ".hidden pd_trampoline_filter\n"
        ".type pd_trampoline_filter, %function\n"
        ".p2align 4\n"
        "pd_trampoline_filter:\n"
        "    .cfi_startproc\n"
        "    .cfi_return_column 17\n"
        "    .cfi_same_value 17\n"
        "    hint 34\n"
        "    .irp nr, " PD_HOOKED_CALLS_TEXT "\n"
        "    cmp w8, \\nr\n"
        "    b.eq 1f\n"
        "    .endr\n"
        "    svc 0\n"
        "    br x9\n"
        "1:  sub sp, sp, 32\n"
        "    .cfi_adjust_cfa_offset 32\n"
        "    str x30, [sp, 16]\n"
        "    .cfi_rel_offset 30, 16\n"
        "    bl pd_trampoline\n"
        "    ldr x30, [sp, 16]\n"
        "    add sp, sp, 32\n"
        "    .cfi_adjust_cfa_offset -32\n"
        "    .cfi_restore 30\n"
        "    br x9\n"
        "    .cfi_endproc\n"
        ".size pd_trampoline_filter, . - pd_trampoline_filter\n"
        ".popsection\n");

size_t pd_arch_reach(void)
{
    return (size_t)128 << 20;
}

static bool is_branch(uint32_t code)
{
    return (code & 0xfc000000U) == BRANCH;
}

/* br, blr, ret and their authenticated forms */
static bool is_register_branch(uint32_t code)
{
    return (code & 0xfe000000U) == 0xd6000000U;
}

/* A wrong guess costs nothing: the handler goes by the number that is really in x8. */
static bool recognise(const uint32_t *svc, size_t before, int32_t *nr)
{
    /* syscall(): mov w8, w0, and then each argument moves down one register. */
    static const uint32_t shuffle[] = {0x2a0003e8, 0xaa0103e0, 0xaa0203e1, 0xaa0303e2,
                                       0xaa0403e3, 0xaa0503e4, 0xaa0603e5, 0xaa0703e6};
    const size_t lead = sizeof shuffle / sizeof *shuffle;
    if (before >= lead && memcmp(svc - lead, shuffle, sizeof shuffle) == 0) {
        *nr = PD_ANY_CALL;
        return true;
    }
    for (size_t back = 1; back <= before && back <= NUMBER_DISTANCE; back++) {
        const uint32_t code = *(svc - back);
        if ((code & 0x7fe0001fU) == 0x52800008U) { /* mov w8 or x8, #number */
            *nr = (int32_t)(code >> 5 & 0xffff);
            return pd_call_bit(*nr);
        }
        if (code == SVC || is_branch(code) || is_register_branch(code))
            break;
    }
    return false;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the interface, which other CPUs write through
bool pd_arch_find_site(uint8_t *start, uint8_t *from, const uint8_t *end, struct pd_site *site)
{
    for (from += -(uintptr_t)from % 4; end - from >= 4; from += 4) {
        const uint32_t *const code = (const void *)from;
        if (*code == SVC && recognise(code, (size_t)(from - start) / 4, &site->nr)) {
            site->at = from;
            return true;
        }
    }
    return false;
}

static uint32_t branch(const uint8_t *from, const uint8_t *to)
{
    return BRANCH | (uint32_t)(((uintptr_t)to - (uintptr_t)from) >> 2 & 0x03ffffffU);
}

/*
 * An island returns to libc by a direct branch. Under BTI the only other branch that may land in
 * the middle of a function is a return, and a guarded control stack would refuse that.
 */
void pd_arch_write_island(uint8_t *island, const struct pd_site *site)
{
    const uint8_t *const resume = site->at + 4;
    const struct island for_one_call = {
        {
            0xa9be47f0,         /* stp x16, x17, [sp, -32]! */
            0xf9000bfe,         /* str x30, [sp, 16] */
            LDR_LITERAL(16, 6), /* entry */
            LDR_LITERAL(17, 7), /* resume */
            BLR_X16,            /* the trampoline */
            0xf9400bfe,         /* ldr x30, [sp, 16] */
            0xa8c247f0,         /* ldp x16, x17, [sp], 32 */
            branch(island + 7 * 4, resume),
        },
        (uintptr_t)pd_trampoline,
        (uintptr_t)resume,
    };
    const struct island for_any_call = {
        {
            LDR_LITERAL(16, 8), /* entry */
            LDR_LITERAL(17, 9), /* resume */
            0x10000049,         /* adr x9, two instructions on */
            BR_X16,             /* the filter */
            branch(island + 4 * 4, resume),
        },
        (uintptr_t)pd_trampoline_filter,
        (uintptr_t)resume,
    };
    memcpy(island, site->nr == PD_ANY_CALL ? &for_any_call : &for_one_call, sizeof(struct island));
    __builtin___clear_cache((char *)island, (char *)island + sizeof(struct island));
}

bool pd_arch_redirect(uint8_t *code, const struct pd_site *site, const uint8_t *island)
{
    atomic_store_explicit((_Atomic uint32_t *)(void *)code, branch(site->at, island),
                          memory_order_relaxed);
    __builtin___clear_cache((char *)code, (char *)code + 4);
    return true;
}

/* One note: its header, "GNU", and then properties of a type, a size, and data padded to eight. */
static bool marked_for_bti(const uint32_t *note, size_t words)
{
    for (size_t at = 4; at + 3 <= words; at += 2 + ((size_t)note[at + 1] + 7) / 8 * 2)
        if (note[at] == PROPERTY_FEATURES)
            return note[at + 2] & FEATURE_BTI;
    return false;
}

int pd_arch_text_protection(const void *notes, size_t size)
{
    const bool guarded =
        marked_for_bti(notes, size / 4) && getauxval(AT_HWCAP2) & HWCAP2_BRANCH_TARGETS;
    return PROT_READ | PROT_EXEC | (guarded ? PROTECT_BRANCHES : 0);
}

/* Other libraries write a "b", or build an address with movz and movk and branch to it. */
bool pd_arch_find_jump(uint8_t *function, struct pd_jump *jump)
{
    uint32_t *code = (uint32_t *)(void *)function;
    if ((*code & 0xfffff01fU) == 0xd503201fU) /* nop, bti or another hint */
        code++;
    *jump = (struct pd_jump){(uint8_t *)code, 0};
    if (is_branch(*code)) {
        jump->target = (uintptr_t)code + (uintptr_t)((int32_t)(*code << 6) >> 4);
        return true;
    }
    const uint32_t reg = *code & 31;
    size_t moves = 0;
    for (; moves < 4 && (code[moves] & 0xdf80001fU) == (0xd2800000U | reg); moves++)
        jump->target |= (uintptr_t)(code[moves] >> 5 & 0xffff) << (code[moves] >> 21 & 3) * 16;
    return moves && code[moves] == (0xd61f0000U | reg << 5);
}

void pd_arch_write_wrapper(struct pd_wrapper *wrapper)
{
    const uint32_t code[] = {
        LDR_LITERAL(1, offsetof(struct pd_wrapper, theirs) / 4),
        LDR_LITERAL(16, (offsetof(struct pd_wrapper, around) / 4 - 1)),
        BR_X16,
    };
    memcpy(wrapper->code, code, sizeof code);
    __builtin___clear_cache((char *)wrapper, (char *)(wrapper + 1));
}
