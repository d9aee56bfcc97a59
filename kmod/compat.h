/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The module is written for the newest kernel. Each shim below names the release that makes it
 * unnecessary. Vendors backport, so Kbuild looks for each feature and defines its HAVE_ macro.
 */
#ifndef SHMBELL_COMPAT_H
#define SHMBELL_COMPAT_H

#include <linux/dma-buf.h>
#include <linux/eventfd.h>
#include <linux/file.h>
#include <linux/mm.h>
#include <linux/slab.h>
#include <linux/version.h>
#ifndef HAVE_RECEIVE_FD
#include <net/scm.h>
#endif

#if LINUX_VERSION_CODE < KERNEL_VERSION(5, 10, 0) || !defined(CONFIG_SHMEM) || \
	!defined(CONFIG_EVENTFD) || !defined(CONFIG_NET)
#error "shmbell needs Linux 5.10 or later, with CONFIG_SHMEM, CONFIG_EVENTFD and CONFIG_NET"
#endif

#ifndef HAVE_EVENTFD_CTX_DO_READ /* 5.11, and late 5.10 */
#define eventfd_ctx_do_read compat_eventfd_ctx_do_read
static inline void eventfd_ctx_do_read(struct eventfd_ctx *ctx, u64 *count)
{
	/* The structure is private, but starts like this in every kernel that lacks the call. */
	struct {
		struct kref kref;
		wait_queue_head_t wqh;
		u64 count;
		unsigned int flags;
	} *eventfd = (void *)ctx;

	*count = eventfd->flags & EFD_SEMAPHORE ? !!eventfd->count : eventfd->count;
	eventfd->count -= *count;
}
#endif

#ifndef HAVE_VMA_SET_FILE /* 5.11 */
#define vma_set_file(vma, file) fput(xchg(&(vma)->vm_file, get_file(file)))
#endif

#ifndef HAVE_CLOSE_FD /* 5.11, and late 5.10 */
#define close_fd(fd) __close_fd(current->files, fd)
#endif

/* Install @file, close-on-exec, if the security modules agree. 24 bytes of @scratch may change. */
static inline int compat_receive_fd(struct file *file, void __user *scratch)
{
#ifdef HAVE_RECEIVE_FD_UFD /* 6.8 */
	return receive_fd(file, NULL, O_CLOEXEC);
#elif defined(HAVE_RECEIVE_FD) /* 5.15 */
	return receive_fd(file, O_CLOEXEC);
#else
	struct scm_cookie scm = { .fp = kzalloc(sizeof(*scm.fp), GFP_KERNEL) };
	struct msghdr message = {
		.msg_control_user = scratch,
		.msg_control_is_user = true,
		.msg_controllen = CMSG_SPACE(sizeof(int)),
		.msg_flags = MSG_CMSG_CLOEXEC,
	};
	int fd;

	if (!scm.fp)
		return -ENOMEM;
	scm.fp->fp[scm.fp->count++] = get_file(file);
	scm_detach_fds(&message, &scm);
	if (get_user(fd, (int __user *)(scratch + CMSG_LEN(0))))
		return -EFAULT;
	if (!message.msg_controllen)
		return fd < 0 ? -EFAULT : fd;

	/* That call does not say why it failed. */
	if (put_user(-1, (int __user *)(scratch + CMSG_LEN(0))))
		return -EFAULT;
	fd = get_unused_fd_flags(O_CLOEXEC);
	if (fd < 0)
		return fd;
	put_unused_fd(fd);
	return -EACCES;
#endif
}

#ifndef HAVE_SG_ALLOC_TABLE_FROM_PAGES_SEGMENT /* 5.15 */
#define sg_alloc_table_from_pages_segment(table, pages, count, offset, size, max, gfp) \
	PTR_ERR_OR_ZERO(                                                               \
		__sg_alloc_table_from_pages(table, pages, count, offset, size, max, NULL, 0, gfp))
#endif

#ifdef __DMA_BUF_MAP_H__ /* 5.18 */
#define iosys_map dma_buf_map
#define iosys_map_set_vaddr dma_buf_map_set_vaddr
#elif !defined(__IOSYS_MAP_H__) /* 5.11 */
#define COMPAT_VMAP_BY_ADDRESS
#endif

/* 6.1: khugepaged is sure to pass over a shmem mapping with VM_DONTEXPAND. No header shows that. */
#define COMPAT_COLLAPSES_ANY_SHMEM (LINUX_VERSION_CODE < KERNEL_VERSION(6, 1, 0))

#ifndef HAVE_VM_FLAGS_SET /* 6.3 */
#define vm_flags_clear(vma, flags) ((vma)->vm_flags &= ~(flags))
#define vm_flags_set(vma, flags) ((vma)->vm_flags |= (flags))
#endif

/* 6.5: io_uring stops insisting on shmem's own vm_ops for a buffer. No header shows that. */
#define COMPAT_NEEDS_SHMEM_VM_OPS (LINUX_VERSION_CODE < KERNEL_VERSION(6, 5, 0))

#ifndef HAVE_VOID_EVENTFD_SIGNAL /* 6.8 */
#define eventfd_signal(ctx) eventfd_signal(ctx, 1)
#endif

#ifdef FOP_UNSIGNED_OFFSET /* 6.12 */
#define compat_allow_any_offset(file) ((void)(file))
#else
#define compat_allow_any_offset(file) ((file)->f_mode |= FMODE_UNSIGNED_OFFSET)
#endif

/* 6.19: shmem has only mmap_prepare. Return the operations of its mappings of @file, or NULL. */
static inline const struct vm_operations_struct *compat_shmem_vm_ops(struct file *file)
{
	const struct file_operations *fops = file_inode(file)->i_fop;
	struct vm_area_struct scratch = {};

#ifdef HAVE_MMAP_PREPARE
	if (fops->mmap_prepare) {
		struct vm_area_desc desc = { .file = file };

		return fops->mmap_prepare(&desc) ? NULL : desc.vm_ops;
	}
#endif
	return fops->mmap(file, &scratch) ? NULL : scratch.vm_ops;
}

#ifndef mk_vma_flags /* 7.0: shmem_file_setup() takes vma_flags_t */
#define COMPAT_VMA_NORESERVE_BIT VM_NORESERVE
#define mk_vma_flags(bit) COMPAT_##bit
#endif

#endif /* SHMBELL_COMPAT_H */
