/* SPDX-License-Identifier: MIT */
/*
 * arch.h for x86-64. A site is the five-byte instruction just before "syscall". A jump of the same
 * length replaces it, so no thread can be stopped inside what changes, and libc still sets errno.
 * At the start of a function the site is "syscall" itself, and its jump is a short one.
 *
 * From glibc 2.41 on, fallocate() has no "syscall" of its own, but calls a helper that all
 * cancellation points share. There the site is that call, which gets another target.
 */
#include "monitor/hooks/arch.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#pragma weak __libc_single_threaded
extern char __libc_single_threaded;

enum { SITE_SIZE = 5, SYSCALL_SIZE = 2, MOV_EAX = 0xb8, REX_B = 0x41, JUMP = 0xe9 };
enum { SHORT_JUMP = 0xeb, BREAKPOINT = 0xcc, RET = 0xc3, CALL = 0xe8, PUSH = 0x68 };

static const uint8_t endbr64[] = {0xf3, 0x0f, 0x1e, 0xfa};

void pd_trampoline(void);
void pd_trampoline_filter(void);

/*
 * The trampoline is entered with the registers of a system call. The address after that call is in
 * %rcx, which "syscall" would destroy anyway. It keeps every register that the kernel would keep,
 * and the caller's red zone. syscall() enters at the filter, which sends calls that are not hooked
 * back to their own "syscall" with the stack untouched, as clone, vfork and sigreturn need.
 */
__asm__(".pushsection .text.hot, \"ax\"\n"
        ".irp name, pd_trampoline_filter, pd_trampoline\n"
        ".globl \\name\n"
        ".hidden \\name\n"
        ".type \\name, @function\n"
        ".endr\n"
        /* A bit for each hooked call whose number is below 32. */
        ".set .Llow_calls, 0\n"
        ".irp nr, " PD_HOOKED_CALLS_TEXT "\n"
        ".if \\nr < 32\n"
        ".set .Llow_calls, .Llow_calls | (1 << \\nr)\n"
        ".endif\n"
        ".endr\n"
        ".p2align 6\n"
        "pd_trampoline_filter:\n"
        "    .cfi_startproc\n"
        "    .cfi_def_cfa %rsp, 0\n"
        "    .cfi_register %rip, %rcx\n"
        "    endbr64\n"
        "    cmp $31, %eax\n"
        "    ja 1f\n"
        "    mov $.Llow_calls, %r11d\n"
        "    bt %eax, %r11d\n"
        "    jc 2f\n"
        "1:  .irp nr, " PD_HOOKED_CALLS_TEXT "\n"
        "    .if \\nr > 31\n"
        "    cmp $\\nr, %eax\n"
        "    je 2f\n"
        "    .endif\n"
        "    .endr\n"
        "    lea -2(%rcx), %r11\n"
        "    notrack jmp *%r11\n"
        ".size pd_trampoline_filter, . - pd_trampoline_filter\n"
        ".p2align 6\n"
        "pd_trampoline:\n"
        "    endbr64\n"
        "2:  lea -128(%rsp), %rsp\n"
        "    .cfi_adjust_cfa_offset 128\n"
        "    push %rcx\n"
        "    .cfi_adjust_cfa_offset 8\n"
        "    .cfi_rel_offset %rip, 0\n"
        "    push %rbp\n"
        "    .cfi_adjust_cfa_offset 8\n"
        "    .cfi_rel_offset %rbp, 0\n"
        "    mov %rsp, %rbp\n"
        "    .cfi_def_cfa_register %rbp\n"
        "    cltq\n"
        "    .irp reg, r9, r8, r10, rdx, rsi, rdi, rax\n"
        "    push %\\reg\n"
        "    .endr\n"
        "    mov %rsp, %rdi\n"
        "    sub $256, %rsp\n"
        "    and $-16, %rsp\n"
        "    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
        "    movaps %xmm\\n, 16 * \\n(%rsp)\n"
        "    .endr\n"
        "    call *pd_own_link(%rip)\n"
        "    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
        "    movaps 16 * \\n(%rsp), %xmm\\n\n"
        "    .endr\n"
        "    lea -48(%rbp), %rsp\n"
        "    .irp reg, rdi, rsi, rdx, r10, r8, r9, rbp\n"
        "    pop %\\reg\n"
        "    .endr\n"
        "    .cfi_def_cfa %rsp, 136\n"
        "    .cfi_restore %rbp\n"
        "    pop %rcx\n"
        "    .cfi_adjust_cfa_offset -8\n"
        "    .cfi_register %rip, %rcx\n"
        "    lea 128(%rsp), %rsp\n"
        "    .cfi_adjust_cfa_offset -128\n"
        "    notrack jmp *%rcx\n"
        "    .cfi_endproc\n"
        ".size pd_trampoline, . - pd_trampoline\n"
        ".popsection\n");

size_t pd_arch_reach(void)
{
    return INT32_MAX;
}

/* Whether a site is at "at", and of which call. It reads at most "before" bytes in front. */
static bool recognise(const uint8_t *at, size_t before, int32_t *nr)
{
    /* The end of syscall(): mov %r8,%r10; mov %r9,%r8; mov 8(%rsp),%r9. The last is the site. */
    static const uint8_t shuffle[] = {0x4d, 0x89, 0xc2, 0x4d, 0x89, 0xc8,
                                      0x4c, 0x8b, 0x4c, 0x24, 0x08};
    const size_t lead = sizeof shuffle - SITE_SIZE;
    if (before >= lead && memcmp(at - lead, shuffle, sizeof shuffle) == 0) {
        *nr = PD_ANY_CALL;
        return true;
    }
    memcpy(nr, at + 1, sizeof *nr);
    /* While a uprobe is set, its breakpoint stands in for the first byte. */
    return (at[0] == MOV_EAX || at[0] == BREAKPOINT) && (before == 0 || at[-1] != REX_B) &&
           pd_call_bit(*nr);
}

static const uint8_t *relative_to(const uint8_t *offset_at)
{
    int32_t offset;
    memcpy(&offset, offset_at, sizeof offset);
    return (const uint8_t *)((uintptr_t)offset_at + sizeof offset + (uintptr_t)(intptr_t)offset);
}

static bool find_syscall(const uint8_t *start, uint8_t *from, const uint8_t *end,
                         struct pd_site *site)
{
    const ptrdiff_t last = SITE_SIZE + SYSCALL_SIZE - 1;
    for (; end - from > last; from++) {
        uint8_t *const found = memchr(from + last, 0x05, (size_t)(end - from - last));
        if (!found)
            break;
        from = found - last;
        if (found[-1] == 0x0f && recognise(from, (size_t)(from - start), &site->nr)) {
            site->at = from;
            return true;
        }
    }
    return false;
}

enum { SET_UP_SIZE = 3, MOST_SET_UPS = 4 };

/* movslq of the first or second argument, or xor of the fifth or sixth. */
static bool sets_argument_up(const uint8_t *code)
{
    return (code[0] == 0x48 && code[1] == 0x63 && (code[2] == 0xf6 || code[2] == 0xff)) ||
           (code[0] == 0x45 && code[1] == 0x31 && (code[2] == 0xc0 || code[2] == 0xc9));
}

/* The call, within the same code, whose seventh argument is the number of fallocate. */
static uint8_t *find_helper_call(uint8_t *start, const uint8_t *from, const uint8_t *before,
                                 const uint8_t *end)
{
    static const uint8_t push[SITE_SIZE] = {PUSH, SYS_fallocate & 0xff, SYS_fallocate >> 8};
    const ptrdiff_t lead = SITE_SIZE + MOST_SET_UPS * SET_UP_SIZE;
    uint8_t *at = start + (from - start > lead ? from - start - lead : 0);
    while (at < before && (at = memmem(at, (size_t)(before - at), push, sizeof push))) {
        at += sizeof push;
        for (int i = 0; i < MOST_SET_UPS && end - at >= SITE_SIZE && sets_argument_up(at); i++)
            at += SET_UP_SIZE;
        if (at >= from && at < before && end - at >= SITE_SIZE && at[0] == CALL &&
            (uintptr_t)relative_to(at + 1) - (uintptr_t)start < (uintptr_t)(end - start))
            return at;
    }
    return NULL;
}

bool pd_arch_find_site(uint8_t *start, uint8_t *from, const uint8_t *end, struct pd_site *site)
{
    const bool found = find_syscall(start, from, end, site);
    uint8_t *const call = find_helper_call(start, from, found ? site->at : end, end);
    if (call) {
        site->at = call;
        site->nr = SYS_fallocate;
    }
    return found || call;
}

/* In place of the helper. syscall() has a hook, and sets errno as the helper would. */
static long fallocate_by_syscall(long fd, long mode, long offset, long len)
{
    pthread_testcancel();
    return syscall(SYS_fallocate, fd, mode, offset, len);
}

static uint8_t *emit(uint8_t *code, const void *bytes, size_t size)
{
    memcpy(code, bytes, size);
    return code + size;
}

static uint8_t *emit_offset(uint8_t *code, const uint8_t *runs_at, const uint8_t *target)
{
    const int32_t offset = (int32_t)((intptr_t)target - (intptr_t)runs_at - 4);
    return emit(code, &offset, sizeof offset);
}

void pd_arch_write_island(uint8_t *island, const struct pd_site *site)
{
    static const uint8_t lea_rcx[] = {0x48, 0x8d, 0x0d}, jump_via_next[] = {0xff, 0x25, 0, 0, 0, 0};
    const uintptr_t trampoline =
        (uintptr_t)(site->nr == PD_ANY_CALL ? pd_trampoline_filter : pd_trampoline);
    if (site->at[0] == CALL) {
        const uintptr_t function = (uintptr_t)fallocate_by_syscall;
        emit(emit(island, jump_via_next, sizeof jump_via_next), &function, sizeof function);
        return;
    }
    uint8_t *code = emit(island, site->at, SITE_SIZE);
    if (site->nr != PD_ANY_CALL)
        island[0] = MOV_EAX;
    code = emit(code, lea_rcx, sizeof lea_rcx);
    code = emit_offset(code, code, site->at + SITE_SIZE + SYSCALL_SIZE);
    /* A program that links pindown statically has it too far away for the quicker jump. */
    if (trampoline - (uintptr_t)code + INT32_MAX / 2 < INT32_MAX) {
        *code++ = JUMP;
        emit_offset(code, code, (const uint8_t *)trampoline);
    } else {
        code = emit(code, jump_via_next, sizeof jump_via_next);
        emit(code, &trampoline, sizeof trampoline);
    }
}

static bool is_syscall(const uint8_t *code)
{
    return code[0] == 0x0f && code[1] == 0x05;
}

bool pd_arch_redirect(uint8_t *code, const struct pd_site *site, const uint8_t *island)
{
    uint8_t jump[SITE_SIZE] = {site->at[0] == CALL ? CALL : JUMP};
    size_t size = SITE_SIZE;
    if (is_syscall(site->at)) {
        size = SYSCALL_SIZE;
        jump[0] = SHORT_JUMP;
        jump[1] = (uint8_t)(island - (site->at + size));
    } else {
        emit_offset(jump + 1, site->at + 1, island);
    }

    /* A store is atomic within a cache line. Across two, it is safe only with no other thread. */
    const size_t room = PD_LINE - (uintptr_t)site->at % PD_LINE;
    const bool alone = code != site->at || (&__libc_single_threaded && __libc_single_threaded);
    if (room < size && !alone)
        return false;
    uint64_t word;
    const size_t lead = room < size || room >= sizeof word ? 0 : sizeof word - room;
    memcpy(&word, code - lead, sizeof word);
    memcpy((uint8_t *)&word + lead, jump, size);
    __asm__ volatile("movq %1, (%0)" : : "r"(code - lead), "r"(word) : "memory");
    return true;
}

bool pd_arch_is_intact(const struct pd_site *site)
{
    if (site->at[0] != SHORT_JUMP)
        return pd_site_code(site) == site->jump;
    /* Another library's jump over the function's start may have left our two bytes as they are. */
    int32_t nr;
    return (uint16_t)pd_site_code(site) == (uint16_t)site->jump &&
           recognise(site->at - SITE_SIZE, 0, &nr) && nr == site->nr;
}

/* Whether the gap follows a "ret", and still has the no-operation that the assembler put there. */
static bool is_free_padding(struct pd_span gap)
{
    const uint8_t *const code = (const uint8_t *)gap.start;
    if (gap.end < gap.start + SITE_SIZE || code[-1] != RET)
        return false;
    size_t at = 0;
    while (at < SITE_SIZE - 2 && (code[at] == 0x66 || code[at] == 0x2e))
        at++;
    /* A longer gap is not padding, but code that has no unwind record. */
    return code[at] == 0x0f && code[at + 1] == 0x1f && pd_span_len(gap) < 16;
}

uint8_t *pd_arch_find_relay(const struct pd_object *object, struct pd_site *site)
{
    enum { NEARBY = 4 };
    const uintptr_t at = (uintptr_t)site->at, from = at + SITE_SIZE + SYSCALL_SIZE;
    const size_t next = pd_functions_up_to(object, at);
    /* Tools set their probes after an endbr64 as well as on it. */
    if (site->nr == PD_ANY_CALL || !next ||
        at - pd_function_at(object, next - 1).start > sizeof endbr64)
        return NULL;
    /* Tries the padding after this function, then that of its neighbours, nearest first. */
    for (size_t step = 0; step <= 2 * (size_t)NEARBY; step++) {
        const size_t after = step % 2 ? next - (step + 1) / 2 : next + step / 2;
        if (after == 0 || after >= pd_function_count(object))
            continue;
        const struct pd_span gap = {pd_function_at(object, after - 1).end,
                                    pd_function_at(object, after).start};
        if (gap.start - from - INT8_MIN <= UINT8_MAX && pd_span_covers(object->text, gap) &&
            is_free_padding(gap)) {
            site->at += PD_RELAYED_SITE_AHEAD;
            return (uint8_t *)gap.start;
        }
    }
    return NULL;
}

void pd_arch_write_relay(uint8_t *relay, const uint8_t *island)
{
    /* The instruction that the island starts with has run already. */
    relay[0] = JUMP;
    emit_offset(relay + 1, relay + 1, island + SITE_SIZE);
}

bool pd_arch_can_redirect(const struct pd_site *site)
{
    return site->at[0] != BREAKPOINT;
}

int pd_arch_text_protection(const void *notes, size_t size)
{
    (void)notes, (void)size;
    return PROT_READ | PROT_EXEC;
}

/* movabs $target, %reg; jmp *%reg */
static bool jumps_through_register(const uint8_t *code)
{
    if ((code[0] & 0xfe) != 0x48 || (code[1] & 0xf8) != MOV_EAX)
        return false;
    const bool high_register = code[0] & 1;
    const uint8_t *const jump = code + 10 + high_register;
    return (!high_register || jump[-1] == REX_B) && jump[0] == 0xff &&
           jump[1] == (0xe0 | (code[1] & 7));
}

bool pd_arch_find_jump(uint8_t *function, struct pd_jump *jump)
{
    uint8_t *const code =
        function + (memcmp(function, endbr64, sizeof endbr64) ? 0 : sizeof endbr64);
    jump->at = code;
    if (code[0] == JUMP)
        jump->target = (uintptr_t)relative_to(code + 1);
    else if (code[0] == 0xff && code[1] == 0x25)
        memcpy(&jump->target, relative_to(code + 2), sizeof jump->target);
    else if (jumps_through_register(code))
        memcpy(&jump->target, code + 2, sizeof jump->target);
    else
        return false;
    return true;
}

void pd_arch_write_wrapper(struct pd_wrapper *wrapper)
{
    static const uint8_t load_rsi[] = {0x48, 0x8b, 0x35}, jump_via[] = {0xff, 0x25};
    uint8_t *code = emit(wrapper->code, endbr64, sizeof endbr64);
    code = emit(code, load_rsi, sizeof load_rsi);
    code = emit_offset(code, code, (const uint8_t *)&wrapper->theirs);
    code = emit(code, jump_via, sizeof jump_via);
    emit_offset(code, code, (const uint8_t *)&wrapper->around);
}
