# The emulated machine's ROM, which lies at 0xf0000. It prints through port 0xe9.
.pushsection .rodata
.globl BOCHS_ROM
BOCHS_ROM:
.code16
    cli
    lgdtl %cs:.Lgdt_pointer - BOCHS_ROM
    mov $0x40620, %eax          # PAE, SSE and XSAVE
    mov %eax, %cr4
    mov ${start}, %eax
    mov %eax, %cr3
    mov $0xc0000080, %ecx       # Long mode
    mov $0x100, %eax
    xor %edx, %edx
    wrmsr
    mov $0x80000033, %eax       # Protection and paging
    mov %eax, %cr0
    ljmpl $8, $0xf0000 + .Llong - BOCHS_ROM

.code64
.Llong:
    # Bochs loads the image as one run of bytes, but gives memory its place in that run when it is first touched.
    mov ${start}, %esi
1:  mov (%rsi), %eax
    add $4096, %esi
    cmp $128 << 20, %esi
    jb 1b
    mov ${stack}, %esp
    xor %ecx, %ecx
    xor %edx, %edx
    mov $0xe7, %eax             # The state of all vector and mask registers
    xsetbv
    mov {list}, %rbx

.Lcall:
    mov (%rbx), %rax
    test %rax, %rax
    jz .Ldone
    mov %rax, %cr3
    lea .Lcall_text(%rip), %rsi
    call .Lprint
    mov 16(%rbx), %rdi
    mov 24(%rbx), %rsi
    mov 32(%rbx), %rdx
    mov 40(%rbx), %rcx
    call *8(%rbx)
    mov 48(%rbx), %r12
    add $56, %rbx
.Lpage:
    sub $1, %r12
    jc .Lcall
    mov (%rbx), %r13
    mov 8(%rbx), %r14
    add $16, %rbx
    xor %ebp, %ebp
1:  mov (%r13,%rbp), %rdi
    cmp (%r14,%rbp), %rdi
    je 2f
    mov $0x40, %al              # An at sign, a space and a line feed
    call .Lprint_word
    mov (%r14,%rbp), %rdi
    mov $0x20, %al
    call .Lprint_word
    mov $0x0a, %al
    out %al, $0xe9
2:  add $8, %ebp
    cmp $4096, %ebp
    jb 1b
    jmp .Lpage

.Ldone:
    lea .Ldone_text(%rip), %rsi
    call .Lprint
    ud2                         # With no handler, any fault ends the emulation

# Prints al, and then rdi in hexadecimal.
.Lprint_word:
    out %al, $0xe9
    lea .Ldigits(%rip), %rsi
    mov $16, %ecx
1:  rol $4, %rdi
    mov %edi, %eax
    and $15, %eax
    mov (%rsi,%rax), %al
    out %al, $0xe9
    loop 1b
    ret

# Prints the six bytes at rsi.
.Lprint:
    mov $0xe9, %edx
    mov $6, %ecx
    rep outsb
    ret

.Ldigits: .ascii "0123456789abcdef"
.Lcall_text: .ascii "@call\n"
.Ldone_text: .ascii "@done\n"
.Lgdt: .quad 0, 0x00209b0000000000
.Lgdt_pointer:
    .word 15
    .long 0xf0000 + .Lgdt - BOCHS_ROM

# The processor starts here.
.org BOCHS_ROM + 0xfff0
.code16
    ljmp $0xf000, $0
.org BOCHS_ROM + 0x10000
.code64
.popsection
