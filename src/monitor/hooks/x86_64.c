/* SPDX-License-Identifier: MIT */
/*
 * A site is the five-byte instruction just before "syscall". A jump of the same length replaces it,
 * so no thread can be stopped inside what changes, and errno stays libc's job.
 */
#include "monitor/hooks/arch.h"

#include <string.h>
#include <sys/mman.h>

#pragma weak __libc_single_threaded
extern char __libc_single_threaded;

enum { SITE_SIZE = 5, SYSCALL_SIZE = 2, MOV_EAX = 0xb8, REX_B = 0x41, JUMP = 0xe9 };

void pd_trampoline(void);
void pd_trampoline_filter(void);

/*
 * Entered with the registers of a system call, and in %rcx, which that would destroy anyway, the
 * address after it. syscall() enters at the filter: calls of no interest go back to their own
 * "syscall" with the stack untouched, which clone, vfork and sigreturn need. The others keep all
 * that the kernel would keep, and the caller's red zone.
 */
__asm__(".pushsection .text.hot, \"ax\"\n"
        ".irp name, pd_trampoline_filter, pd_trampoline\n"
        ".globl \\name\n"
        ".hidden \\name\n"
        ".type \\name, @function\n"
        ".endr\n"
        ".p2align 6\n"
        "pd_trampoline_filter:\n"
        "    .cfi_startproc\n"
        "    .cfi_def_cfa %rsp, 0\n"
        "    .cfi_register %rip, %rcx\n"
        "    endbr64\n"
        "    cmp $31, %eax\n"
        "    ja 1f\n"
        /* mmap, mprotect, munmap, brk, mremap, madvise, shmat */
        "    mov $(1 << 9 | 1 << 10 | 1 << 11 | 1 << 12 | 1 << 25 | 1 << 28 | 1 << 30), %r11d\n"
        "    bt %eax, %r11d\n"
        "    jc 2f\n"
        /* shmdt, remap_file_pages, process_madvise */
        "1:  .irp nr, 67, 216, 440\n"
        "    cmp $\\nr, %eax\n"
        "    je 2f\n"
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

/* before is how many bytes ahead of at may be read. */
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
    return at[0] == MOV_EAX && (before == 0 || at[-1] != REX_B) && pd_call_bit(*nr);
}

bool pd_arch_find_site(uint8_t *start, uint8_t *from, const uint8_t *end, struct pd_site *site)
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
    uint8_t *code = emit(island, site->at, SITE_SIZE);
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

bool pd_arch_redirect(uint8_t *code, const struct pd_site *site, const uint8_t *island)
{
    uint8_t jump[SITE_SIZE] = {JUMP};
    emit_offset(jump + 1, site->at + 1, island);

    /* A store is atomic within a cache line. Across two, it is safe only with no other thread. */
    const size_t room = PD_LINE - (uintptr_t)site->at % PD_LINE;
    const bool alone = code != site->at || (&__libc_single_threaded && __libc_single_threaded);
    if (room < SITE_SIZE && !alone)
        return false;
    uint64_t word;
    const size_t lead = room < SITE_SIZE || room >= sizeof word ? 0 : sizeof word - room;
    memcpy(&word, code - lead, sizeof word);
    memcpy((uint8_t *)&word + lead, jump, sizeof jump);
    __asm__ volatile("movq %1, (%0)" : : "r"(code - lead), "r"(word) : "memory");
    return true;
}

int pd_arch_text_protection(const void *notes, size_t size)
{
    (void)notes, (void)size;
    return PROT_READ | PROT_EXEC;
}

bool pd_arch_is_diverted(const uint8_t *function)
{
    static const uint8_t endbr64[] = {0xf3, 0x0f, 0x1e, 0xfa};
    const uint8_t *code = function;
    if (memcmp(code, endbr64, sizeof endbr64) == 0)
        code += sizeof endbr64;
    const bool loads_address = (code[0] & 0xfe) == 0x48 && (code[1] & 0xf8) == MOV_EAX;
    return code[0] == JUMP || (code[0] == 0xff && code[1] == 0x25) || loads_address;
}
