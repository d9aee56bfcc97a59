/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The module is written for the newest kernel. Each shim below names the release that makes it
 * unnecessary. They are macros, defined after the kernel's headers, so backports do not clash.
 */
#ifndef SHMBELL_COMPAT_H
#define SHMBELL_COMPAT_H

#include <linux/eventfd.h>
#include <linux/mm.h>
#include <linux/version.h>

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 1, 0)
#error "shmbell needs Linux 6.1 or later"
#endif

#if !defined(CONFIG_SHMEM) || !defined(CONFIG_EVENTFD) || !defined(CONFIG_NET)
#error "shmbell needs CONFIG_SHMEM, CONFIG_EVENTFD and CONFIG_NET"
#endif

/* 6.3 */
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 3, 0)
#define vm_flags_clear(vma, flags) ((vma)->vm_flags &= ~(flags))
#define vm_flags_set(vma, flags) ((vma)->vm_flags |= (flags))
#endif

/* 6.5: io_uring stops insisting that a registered buffer has shmem's own vm_ops */
#define COMPAT_NEEDS_SHMEM_VM_OPS (LINUX_VERSION_CODE < KERNEL_VERSION(6, 5, 0))

/* 6.8 */
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 8, 0)
#define eventfd_signal(ctx) eventfd_signal(ctx, 1)
#endif

/* 6.13: a namespace is named by a string */
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 13, 0)
#define MODULE_IMPORT_NS_DMA_BUF MODULE_IMPORT_NS(DMA_BUF)
#else
#define MODULE_IMPORT_NS_DMA_BUF MODULE_IMPORT_NS("DMA_BUF")
#endif

/* 7.0: shmem_file_setup() takes vma_flags_t */
#ifndef mk_vma_flags
#define COMPAT_VMA_NORESERVE_BIT VM_NORESERVE
#define mk_vma_flags(bit) COMPAT_##bit
#endif

#endif /* SHMBELL_COMPAT_H */
